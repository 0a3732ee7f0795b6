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

# Time tidejoin beside its peers; see `just bench --help`
bench *args:
    scripts/bench "$@"

# Cut a host off from a cluster of three, and check the rows; see `just partition-test --help`
partition-test *args:
    scripts/partition-test "$@"

# Format the Rust and the Python
fmt:
    scripts/fmt

# Install in each of the four ways, and run the result; `--debug` is quicker
install-check *args:
    scripts/install-check "$@"

# Run jobs under this many seeded faults, and compare their rows with DuckDB's
soak *args:
    scripts/soak "$@"

# Fuzz each parser, or the named ones, for this many seconds
fuzz *args:
    scripts/fuzz "$@"

# Build a binary and a manylinux wheel that need no OpenSSL, in dist/
package:
    scripts/package
