{#
The start of every kernel: its extensions, small helpers, the overflow guard and main(). The generated parameters
and accessors follow it, and then the template, which defines kernel(). compiler/codegen/builder.py renders it:

  features                the extensions and helpers that the kernel asks for
  pushed, uniform_quads   the sizes of its push constants and of its uniform buffer
  next_binding            the first binding behind those of its tensors
  guarded                 it narrows values to fp16, and has a binding for the flag that reports an overflow
  rounds_halves, metal    see Capabilities
#}
#version 450
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_samplerless_texture_functions : require
{% if "half_storage" in features %}
#extension GL_EXT_shader_16bit_storage : require
{% endif %}
{% if "byte_storage" in features %}
#extension GL_EXT_shader_8bit_storage : require
{% endif %}
{% if "matrix" in features %}
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
{% endif %}
{% if "shuffle" in features %}
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
{% endif %}
{% if "matrix" in features or "half_arithmetic" in features %}
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
{% endif %}
{% if "int8_matrix" in features %}
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
{% endif %}
{% if "int8_dot" in features %}
#extension GL_EXT_integer_dot_product : require
{% endif %}

{% if metal %}
// On Metal each precise operation would become a call that is never optimised. With its fast math off, Metal keeps
// the order of operations anyway.
#define precise
{% endif %}
#define THREADS {{ threads }}
#define UNSET int(0x80000000u)
#define LOWEST -3.402823466e38
layout(local_size_x = THREADS) in;
{% if pushed %}
layout(push_constant) uniform Pushed { int pushed[{{ pushed }}]; };
{% endif %}
{% if uniform_quads %}
layout(binding = {{ next_binding + guarded }}) uniform Uniforms { ivec4 uniforms[{{ uniform_quads }}]; };
{% endif %}

// Coordinates are never negative, and unsigned division is the cheaper one.
int divide(int a, int b) { return int(uint(a) / uint(b)); }
int modulo(int a, int b) { return int(uint(a) % uint(b)); }

// A grid too long for one axis is folded over two.
int workgroup() { return int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x); }
int invocation() { return workgroup() * THREADS + int(gl_LocalInvocationID.x); }

// A compiler rounds differently where specialisation lets it fold: it fuses either product of 0 + a * b + c * d, divides
// by a constant exactly, and skips a trip through fp16. These hide the value, so that all plans give the same bits.
uint unseen_bits() { return gl_NumWorkGroups.z - 1u; }
float unseen_zero() { return float(unseen_bits()); }
float unseen(int count) { return float(uint(count) + unseen_bits()); }

vec4 choose(bvec4 condition, vec4 yes, vec4 no) { return mix(no, yes, condition); }
ivec4 choose(bvec4 condition, ivec4 yes, ivec4 no) { return mix(no, yes, condition); }

// Which lanes of the quad at `first` lie within `extent`. Folds away if the extent is whole quads.
bvec4 real_lanes(int first, int extent) {
    return (extent & 3) == 0 ? bvec4(true) : lessThan(ivec4(0, 1, 2, 3), ivec4(extent - first));
}
vec4 fill_spare(vec4 v, int first, int extent, float fill) { return choose(real_lanes(first, extent), v, vec4(fill)); }
ivec4 fill_spare(ivec4 v, int first, int extent, int fill) { return choose(real_lanes(first, extent), v, ivec4(fill)); }
uvec2 zero_spare_halves(uvec2 v, int first, int extent) {
    uvec4 masks = uvec4(real_lanes(first, extent)) * uvec4(0xffffu, 0xffff0000u, 0xffffu, 0xffff0000u);
    return v & (masks.xz | masks.yw);
}

vec4 unpack_halves(uvec2 v) { return vec4(unpackHalf2x16(v.x), unpackHalf2x16(v.y)); }
uvec2 pack_halves(vec4 v) { return uvec2(packHalf2x16(v.xy), packHalf2x16(v.zw)); }
float half_of(uint pair, int which) { return unpackHalf2x16(pair >> (16 * which)).x; }
ivec4 unpack_bytes(int v) { return ivec4(v) << ivec4(24, 16, 8, 0) >> 24; }
ivec4 unpack_bytes(uint v) { return ivec4(uvec4(v) >> uvec4(0, 8, 16, 24) & 255u); }
uint pack_bytes(ivec4 v) {
    uvec4 bytes = (uvec4(v) & 255u) << uvec4(0, 8, 16, 24);
    return bytes.x | bytes.y | bytes.z | bytes.w;
}
int dot_bytes(uint a, uint b) {
{% if "int8_dot" in features %}
    return dotPacked4x8EXT(int(a), int(b));
{% else %}
    ivec4 products = unpack_bytes(int(a)) * unpack_bytes(int(b));
    return products.x + products.y + products.z + products.w;
{% endif %}
}

{% if guarded %}
// The overflow guard. With the sign shifted out, the finite floats that round to an fp16 infinity are one
// range of bit patterns, so it is enough to keep the least distance above that range's start.
layout(binding = {{ next_binding }}) restrict writeonly buffer Flag { uint overflowed; };
const uint FIRST_OVERFLOW = 0x477ff000u << 1, INFINITE = 0x7f800000u << 1;
uint nearest_overflow = 0xffffffffu;
void watch(vec4 v) {
    uvec4 above = floatBitsToUint(v) * 2u - FIRST_OVERFLOW;
    nearest_overflow = min(min(nearest_overflow, min(above.x, above.y)), min(above.z, above.w));
}
{% else %}
void watch(vec4 v) {}
{% endif %}

{% if "matrix" in features or "half_arithmetic" in features %}
f16vec4 as_halves(uvec2 v) { return f16vec4(unpackFloat2x16(v.x), unpackFloat2x16(v.y)); }
uvec2 as_words(f16vec4 v) { return uvec2(packFloat2x16(v.xy), packFloat2x16(v.zw)); }
{% endif %}
{% if "finite_check" in features %}
// Arithmetic in fp16 overflows to an infinity. A value times zero is NaN unless it is finite, so these two sums
// stay zero until that happens.
vec4 float_residue = vec4(0);
f16vec4 half_residue = f16vec4(0);
void require_finite(vec4 v) { float_residue = fma(v, vec4(unseen_zero()), float_residue); }
void require_finite(f16vec4 v) { half_residue = fma(v, as_halves(uvec2(unseen_bits())), half_residue); }
bool all_were_finite() {
    uvec4 floats = floatBitsToUint(float_residue) << 1;
    return floats == uvec4(0) && (as_words(half_residue) & 0x7fff7fffu) == uvec2(0);
}
{% endif %}

// Vulkan lets a conversion to fp16 truncate, which would shrink the values a little in every layer.
vec4 rounded_for_halves(vec4 v) {
{% if rounds_halves %}
    return v;
{% else %}
    uvec4 bits = floatBitsToUint(v);
    return choose(isnan(v), v, uintBitsToFloat(bits + 0xfffu + (bits >> 13 & 1u) & ~0x1fffu));
{% endif %}
}

// For a value that is about to become fp16.
vec4 narrowed(vec4 v) {
    watch(v);
    return rounded_for_halves(v);
}
{% if "math" in features %}
{% include "include/math.glsl" %}
{% endif %}

void read_parameters();
void kernel();

void main() {
    read_parameters();
    kernel();
{% if guarded %}
    if (nearest_overflow < INFINITE - FIRST_OVERFLOW) overflowed = 1u;
    {% if "finite_check" in features %}
    if (!all_were_finite()) overflowed = 1u;
    {% endif %}
{% endif %}
}
