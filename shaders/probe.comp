{# Finds which elements of each kind of cooperative matrix an invocation owns, by loading 0, 1, 2, ... #}
#version 450
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

layout(local_size_x = {{ shape.subgroup_size }}) in;
layout(binding = 0) readonly buffer Halves { float16_t halves[]; };
layout(binding = 1) readonly buffer Floats { float floats[]; };
layout(binding = 2) writeonly buffer Owned { int owned[]; };

void main() {
{% for type, data, rows, columns, use in (
    ("float16_t", "halves", shape.m, shape.k, "A"),
    ("float16_t", "halves", shape.k, shape.n, "B"),
    ("float", "floats", shape.m, shape.n, "Accumulator"),
) %}
    {
        coopmat<{{ type }}, gl_ScopeSubgroup, {{ rows }}, {{ columns }}, gl_MatrixUse{{ use }}> matrix;
        coopMatLoad(matrix, {{ data }}, 0, {{ columns }}, gl_CooperativeMatrixLayoutRowMajor);
        uint first = ({{ loop.index0 * shape.subgroup_size }} + gl_SubgroupInvocationID) * {{ room }};
        for (int e = 0; e < min(matrix.length(), {{ room }}); e++) owned[first + e] = int(matrix[e]);
    }
{% endfor %}
}
