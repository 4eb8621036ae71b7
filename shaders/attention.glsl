{#
Attention in one kernel. A workgroup takes QUERIES queries of one head, and goes through the keys in blocks of
KEYS. Each query keeps the largest score so far, and the sum of its weights and of its weighted values, both
relative to that score. So the matrix of scores is never stored.

Blocks start at multiples of KEYS, and one that the mask hides adds exact zeros. So a query's bits do not depend on
which queries share its workgroup, or on which blocks they skip.

Parameters:
  keys, key_features, value_features   the operands' extents
  group                                the query heads that share a key head
  first_query, query_end               the dispatch's range of queries
  query_blocks, heads, workgroups      the grid; `heads` counts those of all batch items

Generated: load_queries, load_keys, load_values, and with a mask load_mask and load_spans; finish and store.
#}
{% import "include/space.glsl" as space %}
{{ space.positions(4) }}
{{ space.locator("locate_head", heads) }}
#define QUERIES {{ tile.queries }}
#define KEYS {{ tile.keys }}
#define KEY_QUADS {{ tile.key_quads }} // of features, with padding
#define VALUE_QUADS {{ tile.value_quads }}
#define HIDDEN uintBitsToFloat(0xff800000u)
#define NO_SCORE -1e30 // finite, since the difference of two infinities is NaN

int head[RANK], own_query;
int self() { return int(gl_LocalInvocationID.x); }

// Fused with the subtraction of the largest, a huge score would leave its rounding error in the exponent.
float exponent_of_score(float score) {
    precise float exponent = score * (scale.x * 1.4426950409);
    return exponent;
}
float weight(float exponent, float largest) { return exp2(exponent - largest); }

// A query sees no key outside first..end. If it is `plain`, its mask is zero there and need not be read.
struct Span { int first, end; bool plain; float top; };

Span span_of(int row) {
{% if masked %}
    vec4 span = load_spans(head[0], head[1], min(own_query + row, query_end - 1), 0);
    return Span(int(span.x), int(span.y), span.z != 0, span.w);
{% else %}
    return Span(0, keys, true, 0);
{% endif %}
}

bool sees_plainly(Span span, int first_key, int count) {
    return span.plain && span.first <= first_key && first_key + count <= span.end;
}

float within(Span span, int key, float score) { return key >= span.first && key < span.end ? score : HIDDEN; }

float with_mask(Span span, int row, int key, float score) {
{% if masked %}
    float bias = load_mask(head[0], head[1], min(own_query + row, query_end - 1), min(key, keys - 1)).x;
    // A huge bias swallows the score, as it does in NumPy. Less the row's largest, it survives the division.
    precise float biased = score * scale.x + bias - span.top;
    return biased / scale.x;
{% else %}
    return score;
{% endif %}
}

{% if masked %}
shared int seen_first, seen_end;

// The first key of the first block that one of the workgroup's queries sees, and the end of their keys.
ivec2 keys_seen() {
    Span span = span_of(self() % QUERIES);
    if (self() == 0) seen_first = keys, seen_end = 0;
    barrier();
    for (int row = self(); row < QUERIES; row += THREADS) {
        if (row >= THREADS) span = span_of(row);
        atomicMin(seen_first, span.first);
        atomicMax(seen_end, span.end);
    }
    barrier();
    return ivec2(seen_first / KEYS * KEYS, seen_end);
}
{% else %}
ivec2 keys_seen() { return ivec2(0, keys); }
{% endif %}

{#
Defines fetch_NAME(first row, wanted), which loads a block into registers, and stage_NAME(), which shares it. The
branch keeps a compiler from putting the loads off, and the zeros from keeping the last block's registers alive.
#}
{% macro staging(name, rows, quads, features, end, group, array, start, stride) %}
{% set turns = (rows * quads + tile.threads - 1) // tile.threads %}
QUAD fetched_{{ name }}[{{ turns }}];

void fetch_{{ name }}(int first, bool wanted) {
    [[unroll]] for (int n = 0; n < {{ turns }}; n++) fetched_{{ name }}[n] = QUAD(0);
    [[dont_flatten]] if (wanted) [[unroll]] for (int n = 0; n < {{ turns }}; n++) {
        int row = {{ place_of("divide", quads) }}, feature = min(({{ place_of("modulo", quads) }}) * 4, {{ features }} - 1 & ~3);
        fetched_{{ name }}[n] = load_{{ name }}(head[0], divide(head[1], {{ group }}), min(first + row, {{ end }} - 1), feature);
    }
}

void stage_{{ name }}() {
    [[unroll]] for (int n = 0; n < {{ turns }}; n++) {
        int row = {{ place_of("divide", quads) }}, quad = {{ place_of("modulo", quads) }};
        QUAD x = fetched_{{ name }}[n];
        if ({{ features }} < {{ quads * 4 }}) x = only(lessThan(ivec4(0, 1, 2, 3) + quad * 4, ivec4({{ features }})), x);
        if ((n + 1) * THREADS <= {{ rows * quads }} || row < {{ rows }}) {{ array }}[{{ start }} + row * {{ stride }} + quad] = x;
    }
}
{% endmacro %}
{% macro place_of(part, quads) %}
{% if tile.threads % quads %}{{ part }}(self() + n * THREADS, {{ quads }})
{%- elif part == "divide" %}divide(self(), {{ quads }}) + n * {{ tile.threads // quads }}
{%- else %}modulo(self(), {{ quads }}){% endif %}
{% endmacro %}

void deliver(int row, int feature, vec4 value) {
    int p[RANK] = head;
    p[2] = own_query + row;
    p[3] = feature;
    if (p[2] < query_end && feature < value_features) store(AT(p), finish(AT(p), value));
}

{% block attend scoped %}
{# Defines QUAD, only(lanes, quad) and attend(). #}
{% endblock %}

void kernel() {
    if (workgroup() >= workgroups) return;
    head = ORIGIN;
{% if masked %}
    // Under a causal mask the last queries take longest, so they start first.
    locate_head(modulo(workgroup(), heads), head);
    own_query = first_query + (query_blocks - 1 - divide(workgroup(), heads)) * QUERIES;
{% else %}
    locate_head(divide(workgroup(), query_blocks), head);
    own_query = first_query + modulo(workgroup(), query_blocks) * QUERIES;
{% endif %}
    attend();
}
