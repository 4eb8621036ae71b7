{# Finds the span of each row of a mask; see MaskSpans in kernels/attention/spans.py. #}
{% import "include/space.glsl" as space %}
{{ space.positions(4) }}
{{ space.locator("locate_row", across) }}
#define T vec4
{% include "include/row_threads.glsl" %}

// Of the keys that are not hidden: minus the first, the end, how many have a zero; and the largest of all.
vec4 joined(vec4 a, vec4 b) { return vec4(max(a.xy, b.xy), a.z + b.z, max(a.w, b.w)); }

void kernel() {
    if (workgroup() >= workgroups) return;
    int p[RANK] = ORIGIN;
    locate_row(min(row_number(), rows - 1), p);
    vec4 span = vec4(-keys, 0, 0, uintBitsToFloat(0xff800000u));
    for (int first = thread_in_row(); first < keys; first += 8 * row_threads) {
        [[unroll]] for (int n = 0; n < 8; n++) {
            int key = first + n * row_threads;
            float bias = load(p[0], p[1], p[2], min(key, keys - 1)).x;
            bool hidden = key >= keys || bias < {{ hidden }};
            span = joined(span, vec4(hidden ? vec3(-keys, 0, 0) : vec3(-key, key + 1, bias == 0), bias));
        }
    }
    COMBINE_ROW(joined, span)
    span = span.y == 0 ? vec4(0, keys, 0, span.w) : vec4(-span.x, span.y, span.z == span.x + span.y, span.w);
    if (row_number() < rows && thread_in_row() == 0) store(AT(p), finish(AT(p), span));
}
