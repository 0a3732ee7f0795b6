set positional-arguments

# List the recipes
default:
    @just --list

# Run the tests; arguments go to `cargo test`
test *args:
    scripts/test "$@"

# Check formatting, lints and types
lint:
    scripts/lint

# Run everything that CI runs
check:
    .ci/run

# Time tidejoin beside DuckDB; see `just bench --help`
bench *args:
    scripts/bench "$@"

# Cut a host off from a cluster of three, and check the rows; see `just partition-test --help`
partition-test *args:
    scripts/partition-test "$@"

# Format the Rust and the Python
fmt:
    scripts/fmt
