//! Rebuilds the crate when a file is added to the package that it carries.

fn main() {
    println!("cargo::rerun-if-changed=python/tidejoin");
}
