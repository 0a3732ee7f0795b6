"""The Nexmark benchmark: people, their auctions and the bids on them, and 23 queries over the three."""
