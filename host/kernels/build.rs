//! Compiles the CUDA sources: to PTX for `cuda`, and for the CPU for `shim`. Needs no network.

use std::{env, fs, path::PathBuf, process::Command};

const SOURCES: &str = "src/gpu/cu";
const SHIM: &str = "src/gpu/shim";

fn main() {
    println!("cargo::rerun-if-changed={SOURCES}");
    println!("cargo::rerun-if-changed={SHIM}");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("kernels.cu"), joined_sources()).expect("OUT_DIR is writable");

    if cfg!(feature = "cuda") {
        let nvcc = nvcc();
        // The driver compiles this PTX for any later GPU too.
        let status = Command::new(&nvcc)
            .args(["--ptx", "-arch=compute_80", "-std=c++17", "-I", SOURCES])
            .arg(out.join("kernels.cu"))
            .arg("-o")
            .arg(out.join("kernels.ptx"))
            .status()
            .unwrap_or_else(|error| {
                panic!("cannot run {nvcc:?}: {error}; install the CUDA toolkit, or set NVCC")
            });
        assert!(status.success(), "nvcc failed");
    }

    #[cfg(feature = "shim")]
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .opt_level(2)
        .flags(["-fno-strict-aliasing", "-Wno-unknown-pragmas"])
        // A fortified `longjmp` refuses to change stacks.
        .flag("-U_FORTIFY_SOURCE")
        .includes([SOURCES.as_ref(), out.as_path()])
        .file(format!("{SHIM}/run.cpp"))
        .compile("sconce_shim");
}

/// One unit that includes every `.cu` file, each in a namespace of its own.
fn joined_sources() -> String {
    let entries = fs::read_dir(SOURCES).expect("the sources are in the package");
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut includes: Vec<_> = names
        .filter_map(|name| {
            let stem = name.strip_suffix(".cu")?;
            Some(format!("namespace {stem}_cu {{\n#include \"{name}\"\n}}\n"))
        })
        .collect();
    includes.sort();
    format!("#include \"common.cuh\"\n{}", includes.concat())
}

fn nvcc() -> PathBuf {
    println!("cargo::rerun-if-env-changed=NVCC");
    println!("cargo::rerun-if-env-changed=CUDA_HOME");
    let in_home = env::var_os("CUDA_HOME").map(|home| PathBuf::from(home).join("bin/nvcc"));
    env::var_os("NVCC")
        .map(PathBuf::from)
        .or(in_home.filter(|path| path.exists()))
        .unwrap_or_else(|| "nvcc".into())
}
