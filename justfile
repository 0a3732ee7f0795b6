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

# Format the Rust and the Python
fmt:
    scripts/fmt
