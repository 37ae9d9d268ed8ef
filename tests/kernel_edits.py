"""A CUDA project, with edits that each change one kernel, and edits that change none."""

from dataclasses import dataclass

from quick import quick_project
from support import project, write

_LISTS = """
    file(GLOB_RECURSE sources *.cu)
    add_library(kernels ${sources})
    target_include_directories(kernels PRIVATE include)
    target_compile_options(kernels PRIVATE $<$<CUDA_COMPILER_ID:NVIDIA>:--extended-lambda>)
"""

_HEADER = r"""#pragma once
#include <cassert>
#include <cstdio>
#define CHECK(ok) if (!(ok)) printf("failed at %s:%d\n", __FILE__, __LINE__)
#define REQUIRE(ok) CHECK(ok)
template <class T> __global__ void fill(T* p) { p[threadIdx.x] = T(21); }
template <class F> __global__ void apply(float* p, F f) { p[0] = f(p[1]); }
__device__ inline float inlined(float x) { return x * 7; }
template <int N> __device__ __forceinline__ void many_values(float* p, int n) {
  float v[N];
#pragma unroll
  for (int i = 0; i < N; i++) v[i] = p[i * n + threadIdx.x];
  for (int k = 0; k < n; k++)
#pragma unroll
    for (int i = 0; i < N; i++) v[i] = v[i] * v[(i + 7) % N] + p[k];
#pragma unroll
  for (int i = 0; i < N; i++) p[i * n + threadIdx.x] = v[i];
}
"""

_MAIN = r"""#include "common.cuh"
__constant__ float first[8] = {1};
__constant__ float weights[8] = {1, 2, 3, 4};
__constant__ float offsets[16] = {5, 6, 7, 8};
__constant__ float factor = 1.5f;
__constant__ float gain[256] = {9};
__constant__ int score[26] = {1, 3, 3, 2};
__constant__ char kinds[26] = {4, 4, 6};
__device__ float fetched[4] = {8, 6, 4, 2};
__device__ int cleared[4];
__device__ int replaced[2] = {41, 42};
__device__ int primes[4] = {2, 3, 5, 7};
__device__ int hits;
__device__ int misses;
__device__ __noinline__ float callee(float x) { return x * 3 + 1; }
static __device__ __noinline__ float helper(float x) { return x * x - 2; }
static __device__ __noinline__ float other_helper(float x) { return x / 4 + 9; }

__global__ void constant(int* p) { p[0] = p[1] + 1000; }
__global__ void operation(float* p) { p[0] = p[1] + p[2]; }
__global__ void wide_constant(double* p) { p[0] = p[1] * 1.2345678901234; }
__global__ void constant_table(float* p) { p[0] = weights[threadIdx.x]; }
__global__ void constant_scalar(float* p) { p[0] *= factor; }
__global__ void global_table(int* p) { p[0] = primes[threadIdx.x]; }
__global__ void local_table(int* p) { const int t[9] = {3, 1, 4, 1, 5, 9, 2, 6}; *p = t[*p]; }
__global__ void calls(float* p) { p[0] = callee(p[1]); }
__global__ void inlines(float* p) { p[0] = inlined(p[1]); }
__global__ void __launch_bounds__(256) bounded(float* p) { p[0] = 1; }
__global__ void __launch_bounds__(64, 1) spills(float* p, int n) { many_values<32>(p, n); }
__global__ void shares(float* p) {
  __shared__ float s[64];
  s[threadIdx.x] = p[0];
  __syncthreads();
  p[1] = s[3];
}
__global__ void prints(int n) { printf("count %d\n", n); }
__global__ void counts() { atomicAdd(&hits, 1); }
__global__ void fences(int* p) { p[0] = 1; __threadfence_block(); p[1] = 2; }
__global__ void obsolete(int* p) { p[0] = 0; }
namespace { __global__ void hidden(float* p) { p[0] = p[1] * 13; } }
static __global__ void twin(int* p) { p[0] = 111; }

__global__ void reads_first(float* p) { p[0] = first[threadIdx.x]; }
__global__ void reads_offsets(float* p) { p[0] = offsets[threadIdx.x] + offsets[2]; }
__global__ void resets() { hits = 0; misses = 1; }
__global__ void calls_two(float* p) { float x = helper(p[1]); p[0] = other_helper(x); }
__global__ void asserts(int* p, int size) { assert(size > 0); p[size] = 1; assert(p[0] != 3); }
__global__ void checks(int* p) {
  REQUIRE(p[0] > 0);
}
__global__ void local_array(int* p, int n) {
  int a[40];
  for (int i = 0; i < n; i++) a[p[i]] = i;
  p[0] = a[n];
}
__global__ void amplifies(float* p) { p[0] = gain[threadIdx.x]; }
__global__ void scores(const char* s, int* p) { p[0] = score[s[threadIdx.x] - 'a']; }
__global__ void reads_score(int* p) { p[0] = score[threadIdx.x]; }
__global__ void sorts(const char* s, int* p) { p[0] = kinds[s[threadIdx.x] - 'a']; }
__global__ void reads_kinds(int* p) { p[0] = kinds[threadIdx.x]; }
__global__ void labels(int n) { printf("in.h = %d\n", n); }
__global__ void negates(int* p) { if (p[0]) p[1] = -__LINE__; }
__device__ inline void note(int* p, int line = __builtin_LINE()) { p[1] = line; }
__global__ void defaults(int* p) { note(p); }
#include "parts.def"
void fetch(void** to) {
  cudaGetSymbolAddress(to, fetched);
  cudaGetSymbolAddress(to + 1, cleared);
  cudaGetSymbolAddress(to + 2, replaced);
}
void launch(float* p, int* q) {
  included<<<1, 1>>>(q);
  hidden<<<1, 1>>>(p);
  twin<<<1, 1>>>(q);
  fill<<<1, 1>>>(q);
  apply<<<1, 1>>>(p, [] __device__(float x) { return x + 17; });
  apply<<<1, 1>>>(p, [] __device__(float x) { return x * 19; });
}
"""

_SECOND = r"""#include "common.cuh"
static __global__ void twin(int* p) { p[0] = 222; }
__global__ void wanders(float* p) { p[3] = p[4] - 8; }
void launch_more(int* q) { twin<<<1, 1>>>(q); fill<<<1, 1>>>(q); }
"""

_PARTS = "template <class T> __global__ void included(T* p) { p[0] = __LINE__; }\n"

SOURCES = {
    "include/common.cuh": _HEADER,
    "include/parts.def": _PARTS,
    "main.cu": _MAIN,
    "second.cu": _SECOND,
}
KERNELS = 38
"""This counts the names of the project's kernels."""


@dataclass(frozen=True)
class Edit:
    """Replacements of text, which occurs in any file, and new names of files."""

    texts: tuple[tuple[str, str], ...] = ()
    files: tuple[tuple[str, str], ...] = ()

    def applied_to(self, sources):
        for old, new in self.texts:
            assert any(old in text for text in sources.values()), old
            sources = {name: text.replace(old, new) for name, text in sources.items()}
        assert dict(self.files).keys() <= sources.keys()
        return {dict(self.files).get(name, name): text for name, text in sources.items()}


def _edit(*texts, files=()):
    return Edit(tuple(zip(texts[::2], texts[1::2], strict=True)), tuple(dict(files).items()))


def _line(start, text=_MAIN):
    return next(line for line in text.splitlines(True) if line.lstrip().startswith(start))


def _swap(one, other):
    return _edit(_line(one), "@", _line(other), _line(one), "@", _line(other))


_LAMBDA = "void apply<launch(float*, int*)::{lambda(float)#1}>"
PLANTED = {
    ("constant(int*)", "changed"): _edit("+ 1000", "+ 1001"),
    ("operation(float*)", "changed"): _edit("p[1] + p[2]", "p[1] - p[2]"),
    ("wide_constant(double*)", "changed"): _edit("1.2345678901234", "1.2345678901235"),
    ("constant_table(float*)", "changed"): _edit("{1, 2, 3, 4}", "{1, 2, 3, 5}"),
    ("constant_scalar(float*)", "changed"): _edit("1.5f", "2.5f"),
    ("global_table(int*)", "changed"): _edit("{2, 3, 5, 7}", "{2, 3, 5, 11}"),
    ("local_table(int*)", "changed"): _edit("9, 2, 6}", "9, 2, 7}"),
    ("calls(float*)", "changed"): _edit("x * 3 + 1", "x * 3 + 2"),
    ("inlines(float*)", "changed"): _edit("x * 7", "x * 6"),
    ("bounded(float*)", "changed"): _edit("(256)", "(128)"),
    ("spills(float*, int)", "changed"): _edit("(64, 1)", "(1024, 2)"),
    ("shares(float*)", "changed"): _edit("s[64]", "s[96]"),
    ("prints(int)", "changed"): _edit("count %d", "count %x"),
    ("counts()", "changed"): _edit("&hits", "&misses"),
    ("fences(int*)", "changed"): _edit("__threadfence_block", "__threadfence"),
    ("(anonymous namespace)::hidden(float*)", "changed"): _edit("* 13", "* 14"),
    ("twin(int*)", "changed"): _edit("222", "223"),
    (f"{_LAMBDA}(float*, launch(float*, int*)::{{lambda(float)#1}})", "changed"): _edit(
        "+ 17", "+ 18"
    ),
    ("obsolete(int*)", "removed"): _edit(_line("__global__ void obsolete"), ""),
    ("void fill<float>(float*)", "added"): _edit("  hidden<<<", "  fill<<<1, 1>>>(p); hidden<<<"),
}

HIDDEN = {
    ("scores(char const*, int*)", "changed"): _edit("{1, 3, 3, 2}", "{1, 3, 3, 5}"),
    ("reads_score(int*)", "changed"): _edit(),
    ("sorts(char const*, int*)", "changed"): _edit("{4, 4, 6}", "{4, 4, 7}"),
    ("reads_kinds(int*)", "changed"): _edit(),
    ("labels(int)", "changed"): _edit("in.h =", "out.h ="),
    ("fetched", "changed"): _edit("{8, 6, 4, 2}", "{8, 6, 4, 3}"),
    ("cleared", "changed"): _edit("int cleared[4]", "int cleared[4] = {1}"),
    ("replaced", "removed"): _edit("replaced", "successor"),
    ("successor", "added"): _edit("{41, 42}", "{41, 43}"),
}
"""These changes are easy to miss. An edit of a table shows in both kernels that read it."""

_WANDERS = _line("__global__ void wanders", _SECOND)
_FIRST_LAMBDA = "apply<<<1, 1>>>(p, [] __device__(float x) { return x + 17"
_SECOND_LAMBDA = "apply<<<1, 1>>>(p, [] __device__(float x) { return x * 19"
NEUTRAL = {
    "comments at the top": _edit('#include "common', '// One.\n// Two.\n#include "common'),
    "a comment in a kernel": _edit("  REQUIRE(p", "  /* Positive\n     only. */\n  REQUIRE(p"),
    "a comment in a header": _edit("#pragma once\n", "#pragma once\n\n// Shared code.\n"),
    "another layout": _edit("{ assert(size > 0); p[size]", "{\n  assert( size>0 );\n  p[size]"),
    "kernels change places": _swap("__global__ void constant(", "__global__ void prints"),
    "callees change places": _swap(
        "static __device__ __noinline__ float helper", "static __device__ __noinline__ float other"
    ),
    "tables change places": _swap("__constant__ float weights", "__constant__ float offsets"),
    "globals change places": _swap("__device__ int primes", "__device__ int misses"),
    "lambdas change places": _swap(_FIRST_LAMBDA, _SECOND_LAMBDA),
    "a kernel moves to another file": _edit(
        _WANDERS, "", "void launch(", f"{_WANDERS}void launch("
    ),
    "a function moves out of a header": _edit(
        _line("__device__ inline float", _HEADER),
        "",
        "__device__ int hits;\n",
        "__device__ int hits;\n" + _line("__device__ inline float", _HEADER),
    ),
    "a parameter is renamed": _edit("size", "length"),
    "a table is renamed": _edit("weights", "coefficients"),
    "a callee is renamed": _edit("callee", "affine"),
    "an unused function is added": _edit(
        "__constant__ float first",
        "inline __device__ int one() { return 1; }\n__constant__ float first",
    ),
    "host code changes": _edit("hidden<<<1, 1>>>", "hidden<<<4, 64>>>"),
    "a file is renamed": _edit(files={"main.cu": "device_code.cu"}),
    "a header is renamed": _edit(
        "common.cuh", "shared.cuh", files={"include/common.cuh": "include/shared.cuh"}
    ),
    "a file moves to another directory": _edit(files={"device_code.cu": "src/gpu/device_code.cu"}),
    "a directory gets a space": _edit(
        files={"src/gpu/device_code.cu": "my code/a.cu", "second.cu": "my code/z.cu"}
    ),
}
"""Each applies after those before it."""
HARMLESS = (
    _edit(_PARTS, f"// A licence.\n{_PARTS}"),
    _edit("__constant__ int score", "__constant__ float unused[8] = {3};\n__constant__ int score"),
    _edit("__constant__ char kinds", "__constant__ char spare[40];\n__constant__ char kinds"),
    _edit("fetched", "taken"),
)
"""These edits are easy to take for changes."""


def write_project(directory, edits=(), *, links=False):
    """Write the project as it is after these edits, in place of any other version."""
    sources = SOURCES
    for edit in edits:
        sources = edit.applied_to(sources)
    for file in [*directory.rglob("*.cu"), *directory.rglob("*.cuh")]:
        file.unlink()
    for name, text in sources.items():
        write(directory / name, text)
    return (project if links else quick_project)(directory, _LISTS, languages="CUDA")


def ptx(body, *, head="", name="k", registers=""):
    """A kernel in PTX, which ptxas assembles in a small part of the time that nvcc takes."""
    return f""".version 8.0
.target sm_90
.address_size 64
{head}
.visible .entry {name}(.param .u64 out) {registers} {{
  .reg .b32 %r<200>;
  .reg .b64 %d<8>;
  ld.param.u64 %d0, [out];
  mov.u32 %r0, %tid.x;
  {body}
  st.global.u32 [%d0], %r0;
  ret;
}}
"""


def keeping_alive(count):
    """The body of a kernel that needs about this many registers."""
    loads = (f"ld.volatile.global.u32 %r{n}, [%d0+{4 * n}];" for n in range(1, count))
    stores = (f"st.volatile.global.u32 [%d0+{4 * n}], %r{count - n};" for n in range(1, count))
    return "\n".join([*loads, *stores])
