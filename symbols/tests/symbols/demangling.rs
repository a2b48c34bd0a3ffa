//! Readable C++ names.

use std::fs::File;

use cuspy_symbols::demangle::{full, qualified, short};
use cuspy_symbols::elf::Elf;
use proptest::prelude::*;

use crate::support::{Build, seeded};

const REDUCE: &str = "_ZN2fw6native13reduce_kernelILi512ELi1EfEEvT1_";

#[test]
fn has_three_lengths() {
    assert_eq!(full(REDUCE), "void fw::native::reduce_kernel<512, 1, float>(float)");
    assert_eq!(qualified(&format!("{REDUCE}.cold")), "fw::native::reduce_kernel<512, 1, float>");
    assert_eq!(short(REDUCE), "reduce_kernel<512, 1, float>");
    assert_eq!(short(&format!("{REDUCE}@0x10")), "reduce_kernel<512, 1, float>@0x10");
}

#[test]
fn leaves_other_names_alone() {
    for name in ["", "f", "main", "triton_poi_fused_add_0", "_Z", "_Znonsense", "a::b<c>", "é"] {
        assert_eq!([full(name), qualified(name), short(name)], [name; 3]);
    }
}

#[test]
fn a_short_name_keeps_what_tells_kernels_apart() {
    let build = Build::new();
    build.gcc("names.cpp", "-std=c++17 -O0 -shared -fPIC -o names.so");
    let functions = Elf::open(File::open(build.path("names.so")).unwrap()).unwrap().functions(|_| true);
    let names: Vec<String> = functions.iter().map(|function| short(&function.name)).collect();
    for expected in [
        "hidden_kernel",
        "operator<",
        "vectorized_elementwise_kernel<1, fill_kernel(float), array<char*, 2>>",
        "vectorized_elementwise_kernel<2, AddFunctor<float>, array<char*, 2>>",
        "vectorized_elementwise_kernel<4, launch_clamp_scalar(float), array<char*, 2>>",
        "vectorized_elementwise_kernel<8, UnaryWithScalarFunctor<..., MultiplyFunctor<float>>, ...>",
        "multi_tensor_apply_kernel<..., BinaryOpScalarListFunctor<float, 1>, plus<float>>",
        "reduce_kernel<256, 2, ReduceOp<..., Wrapper<..., sum_functor<float>>, ...>>",
    ] {
        assert!(names.iter().any(|name| name == expected), "no {expected} in {names:#?}");
    }
}

#[test]
fn gives_up_on_endless_nesting_and_exponential_growth() {
    let nested = format!("_Z1f{}i", "P".repeat(20_000));
    let templates = format!("_Z1f{}i{}", "1aI".repeat(5000), "E".repeat(5000));
    let digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars();
    let doubling: String = digits.map(|digit| format!("S_IS{digit}_S{digit}_E")).collect();
    for name in [nested, templates, format!("_Z1f1aIiE{doubling}")] {
        assert!(full(&name) == name && short(&name).len() <= name.len());
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn any_name_gives_bounded_text(parts in prop::collection::vec(prop::sample::select(vec![
        "N", "E", "I", "Z", "1a", "2é", "1<", "1>", "2::", "1(", "Li4E", "S_", "T_", "UlvE_", "cl", "lt", "v", "P", "K", "J", "F",
    ]), 0..24)) {
        let name = format!("_Z{}", parts.concat());
        prop_assert!(full(&name).len() <= 1 << 16 && short(&name).len() <= 1 << 16);
    }
}

#[test]
fn a_template_parameter_with_the_largest_number_stays_mangled() {
    let name = format!("_Z1fIiEvT{}_", isize::MAX);
    assert_eq!([full(&name), short(&name)], [name.as_str(); 2]);
}
