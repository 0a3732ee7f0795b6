//! Rebuilds the binary when an example that it carries changes.

fn main() {
    println!("cargo::rerun-if-changed=examples-data");
}
