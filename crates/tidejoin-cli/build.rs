//! The binary carries the examples, so a change to one must rebuild it.

fn main() {
    println!("cargo::rerun-if-changed=examples-data");
}
