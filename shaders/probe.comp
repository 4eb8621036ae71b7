{# Finds which elements of each kind of cooperative matrix an invocation owns, by loading 0, 1, 2, ... #}
#version 450
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_{{ "int8" if int8 else "float16" }} : require

layout(local_size_x = {{ shape.subgroup_size }}) in;
layout(binding = 0) readonly buffer Operands { {{ "int" if int8 else "float16_t" }} operands[]; };
layout(binding = 1) readonly buffer Sums { {{ "int" if int8 else "float" }} sums[]; };
layout(binding = 2) writeonly buffer Owned { int owned[]; };

void main() {
{% set operand, packed = ("int8_t", 4) if int8 else ("float16_t", 1) %}
{% for type, data, packed, rows, columns, use in (
    (operand, "operands", packed, shape.m, shape.k, "A"),
    (operand, "operands", packed, shape.k, shape.n, "B"),
    ("int" if int8 else "float", "sums", 1, shape.m, shape.n, "Accumulator"),
    ("float16_t", "operands", 1, shape.m, shape.n, "Accumulator"),
)[:4 if half_sums else 3] %}
    {
        coopmat<{{ type }}, gl_ScopeSubgroup, {{ rows }}, {{ columns }}, gl_MatrixUse{{ use }}> high, low;
        coopMatLoad(high, {{ data }}, 0, {{ columns // packed }}, gl_CooperativeMatrixLayoutRowMajor);
        coopMatLoad(low, {{ data }}, {{ count // packed }}, {{ columns // packed }}, gl_CooperativeMatrixLayoutRowMajor);
        uint first = ({{ loop.index0 * shape.subgroup_size }} + gl_SubgroupInvocationID) * {{ room }};
        for (int e = 0; e < min(low.length(), {{ room }}); e++) owned[first + e] = int(high[e]) * {{ base }} + int(low[e]);
    }
{% endfor %}
}
