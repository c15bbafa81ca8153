fn main() {
    // Without this LLVM has only an atomic addition that returns nothing, and orders nothing on arm64.
    println!("cargo::rustc-link-arg=--cpu-features=+alu32");
}
