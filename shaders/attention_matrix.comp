{#
The loop of attention.glsl on cooperative matrices. A worker is a subgroup. compiler/fragments.py says which elements
of a matrix each of its invocations owns.

                keys ->   one block of KEYS
               +-----------+-----------+
      queries  | 0   0   0 | 2   2   2 |   One workgroup's scores. Each number is a fragment of M queries by SIDE
         |     | 0   0   0 | 2   2   2 |   keys, and names its worker. Here M_WORKERS = SPLITS = M_FRAGMENTS = 2
         v     | 1   1   1 | 3   3   3 |   and KEY_FRAGMENTS = 3.
               | 1   1   1 | 3   3   3 |
               +-----------+-----------+

  DEPTH, WIDTH   the fragments along the features of a key, and of a value
  ROWS           the queries of which one invocation owns scores: SLOTS in each of its fragments

The queries stay in registers. For each block, whose keys and values lie in shared memory:
  score        multiplies the queries by the keys
  weigh        applies the mask, turns the scores into weights, and rescales the results to the new largest score
  add_values   multiplies the weights, in fp16, by the values

After the last block, `normalise` scales each split's results, and `deliver_results` adds the splits up.
#}
{% extends "attention.glsl" %}
{% block attend %}
{% set shape, sums = fragments.matrix, fragments.sums %}
{% set owned = sums.quads * 4 %}
#define M_FRAGMENTS {{ tile.stack }}
#define SPLITS {{ tile.splits }}
#define M {{ fragments.m }}
#define SIDE {{ fragments.k }} // a fragment's keys, or features
#define M_WORKERS (QUERIES / M / M_FRAGMENTS)
#define KEY_FRAGMENTS (KEYS / SIDE / SPLITS)
#define DEPTH (KEY_QUADS * 4 / SIDE)
#define WIDTH (VALUE_QUADS * 4 / SIDE)
#define SLOTS {{ sums.pixel_offsets | length }} // an invocation's queries in one fragment
#define ROWS (M_FRAGMENTS * SLOTS)
const int SLOT_OFFSETS[SLOTS] = { {{ sums.pixel_offsets | join(", ") }} };
const int PLACES[SIDE] = { {{ sums.places | join(", ") }} };

int m_worker() { return int(gl_SubgroupID % M_WORKERS); }
int split() { return SPLITS == 1 ? 0 : int(gl_SubgroupID / M_WORKERS); }
int thread() { return int(gl_SubgroupInvocationID); }
int row_in_fragment(int slot) { return {{ thread_sum(sums.pixel_terms) }} + SLOT_OFFSETS[slot]; }
int row_of(int r) { return (m_worker() * M_FRAGMENTS + r / SLOTS) * M + row_in_fragment(r % SLOTS); }

#define Left coopmat<float16_t, gl_ScopeSubgroup, {{ shape.m }}, {{ shape.k }}, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, {{ shape.k }}, {{ shape.n }}, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, {{ shape.m }}, {{ shape.n }}, gl_MatrixUseAccumulator>
{% if fragments.pixels_are_rows %}
#define ByQuery Left
#define ByKey Right
#define MULTIPLY_ADD(x, y, sum) coopMatMulAdd(x, y, sum)
#define STRAIGHT gl_CooperativeMatrixLayoutRowMajor
#define TURNED gl_CooperativeMatrixLayoutColumnMajor
{% else %}
#define ByQuery Right
#define ByKey Left
#define MULTIPLY_ADD(x, y, sum) coopMatMulAdd(y, x, sum)
#define STRAIGHT gl_CooperativeMatrixLayoutColumnMajor
#define TURNED gl_CooperativeMatrixLayoutRowMajor
{% endif %}

// Combines a value over the invocations that share a query.
#define ACROSS_ROW(combine, value){% for term in sums.channel_terms %}{% if term %} value = combine(value, subgroupShuffleXor(value, {{ 2 ** loop.index0 }}u));{% endif %}{% endfor %}

#define SUM(a, b) ((a) + (b))

#define QUAD uvec2
QUAD only(bvec4 lanes, QUAD x) {
    uvec4 masks = uvec4(lanes) * uvec4(0xffffu, 0xffff0000u, 0xffffu, 0xffff0000u);
    return x & (masks.xz | masks.yw);
}

// It holds the queries, then blocks of keys and values, and last the results. Rows are padded against bank conflicts.
shared QUAD staged[{{ tile.staged_quads }}];
#define KEY_STRIDE (KEY_QUADS + 2)
#define VALUE_STRIDE (VALUE_QUADS + 2)
#define VALUES (KEYS * KEY_STRIDE)
{{ staging("queries", tile.queries, tile.key_quads, "key_features", "query_end", 1, "staged", 0, "KEY_STRIDE") }}
{{ staging("keys", tile.keys, tile.key_quads, "key_features", "keys", "group", "staged", 0, "KEY_STRIDE") }}
{{ staging("values", tile.keys, tile.value_quads, "value_features", "keys", "group", "staged", "VALUES", "VALUE_STRIDE") }}

ByQuery queries[M_FRAGMENTS * DEPTH];
Sums scores[M_FRAGMENTS * KEY_FRAGMENTS], results[M_FRAGMENTS * WIDTH];
Span spans[ROWS];
float largest[ROWS], total[ROWS];
int own_keys[{{ owned }}]; // within a fragment

void score() {
    [[unroll]] for (int n = 0; n < M_FRAGMENTS * KEY_FRAGMENTS; n++) scores[n] = Sums(0);
    [[unroll]] for (int d = 0; d < DEPTH; d++)
    [[unroll]] for (int j = 0; j < KEY_FRAGMENTS; j++) {
        ByKey block;
        coopMatLoad(block, staged, (split() * KEY_FRAGMENTS + j) * SIDE * KEY_STRIDE + d * SIDE / 4, KEY_STRIDE, TURNED);
        [[unroll]] for (int a = 0; a < M_FRAGMENTS; a++)
            scores[a * KEY_FRAGMENTS + j] = MULTIPLY_ADD(queries[a * DEPTH + d], block, scores[a * KEY_FRAGMENTS + j]);
    }
}

// The scores, and then the weights, by row, fragment and key.
float s[ROWS][KEY_FRAGMENTS][{{ owned }}];
#define EACH_KEY [[unroll]] for (int j = 0; j < KEY_FRAGMENTS; j++) [[unroll]] for (int i = 0; i < {{ owned }}; i++)

void rescale(float factors[ROWS]) {
    [[unroll]] for (int a = 0; a < M_FRAGMENTS; a++)
    [[unroll]] for (int t = 0; t < WIDTH; t++) {
{% for slot, _ in sums.elements %}
        results[a * WIDTH + t][{{ loop.index0 }}] *= factors[a * SLOTS + {{ slot }}];
{% endfor %}
    }
}

void weigh(int first_key) {
    [[unroll]] for (int a = 0; a < M_FRAGMENTS; a++)
    [[unroll]] for (int j = 0; j < KEY_FRAGMENTS; j++) {
{% for slot, i in sums.elements %}
        s[a * SLOTS + {{ slot }}][j][{{ i }}] = scores[a * KEY_FRAGMENTS + j][{{ loop.index0 }}];
{% endfor %}
    }
    bool plainly = true;
    [[unroll]] for (int r = 0; r < ROWS; r++) plainly = plainly && sees_plainly(spans[r], first_key, KEY_FRAGMENTS * SIDE);
    [[dont_flatten]] if (subgroupAny(!plainly)) {
        [[unroll]] for (int r = 0; r < ROWS; r++) {
            if (!spans[r].plain) EACH_KEY s[r][j][i] = with_mask(spans[r], row_of(r), first_key + j * SIDE + own_keys[i], s[r][j][i]);
            EACH_KEY s[r][j][i] = exponent_of_score(within(spans[r], first_key + j * SIDE + own_keys[i], s[r][j][i]));
        }
    } else {
        [[unroll]] for (int r = 0; r < ROWS; r++) EACH_KEY s[r][j][i] = exponent_of_score(s[r][j][i]);
    }

    // Few blocks bring a larger score. But behind a branch, NVIDIA's compiler would keep the results twice.
    float factors[ROWS];
    [[unroll]] for (int r = 0; r < ROWS; r++) {
        float peak = largest[r];
        EACH_KEY peak = max(peak, s[r][j][i]);
        ACROSS_ROW(max, peak)
        factors[r] = weight(largest[r], peak);
        largest[r] = peak;
        precise float sum = total[r] * factors[r];
        EACH_KEY s[r][j][i] = weight(s[r][j][i], peak), sum += s[r][j][i];
        total[r] = sum;
    }
    rescale(factors);
}

float16_t as_half(float weight) {
{% if rounds_halves %}
    return float16_t(weight);
{% else %}
    return float16_t(isnan(weight) ? weight : uintBitsToFloat(floatBitsToUint(weight) + 0x1000u & ~0x1fffu)); // as it may truncate
{% endif %}
}

{% if tile.passes_weights %}
shared float16_t passed[THREADS / {{ fragments.threads }} * M * SIDE];

ByQuery weights_of(int a, int j) {
    int first = int(gl_SubgroupID) * M * SIDE;
    subgroupBarrier();
    [[unroll]] for (int slot = 0; slot < SLOTS; slot++)
    [[unroll]] for (int i = 0; i < {{ owned }}; i++)
        passed[first + row_in_fragment(slot) * SIDE + own_keys[i]] = as_half(s[a * SLOTS + slot][j][i]);
    subgroupBarrier();
    ByQuery matrix;
    coopMatLoad(matrix, passed, first, SIDE, STRAIGHT);
    return matrix;
}
{% else %}
ByQuery weights_of(int a, int j) {
    ByQuery matrix;
{% for slot, i in fragments.inputs.elements %}
    matrix[{{ loop.index0 }}] = as_half(s[a * SLOTS + {{ slot }}][j][{{ i }}]);
{% endfor %}
    return matrix;
}
{% endif %}

void add_values() {
    [[unroll]] for (int j = 0; j < KEY_FRAGMENTS; j++) {
        ByQuery weights[M_FRAGMENTS];
        [[unroll]] for (int a = 0; a < M_FRAGMENTS; a++) weights[a] = weights_of(a, j);
        [[unroll]] for (int t = 0; t < WIDTH; t++) {
            ByKey block;
            coopMatLoad(block, staged, VALUES + (split() * KEY_FRAGMENTS + j) * SIDE * VALUE_STRIDE + t * SIDE / 4, VALUE_STRIDE, STRAIGHT);
            [[unroll]] for (int a = 0; a < M_FRAGMENTS; a++)
                results[a * WIDTH + t] = MULTIPLY_ADD(weights[a], block, results[a * WIDTH + t]);
        }
    }
}

#if SPLITS > 1
shared vec2 states[SPLITS * QUERIES];
#endif

// Scales each split's results so that their sum is the answer.
void normalise() {
    float factors[ROWS];
    [[unroll]] for (int r = 0; r < ROWS; r++) {
        ACROSS_ROW(SUM, total[r])
        factors[r] = 1.0 / total[r];
    }
#if SPLITS > 1
    [[unroll]] for (int r = 0; r < ROWS; r++)
        if (own_keys[0] == 0) states[split() * QUERIES + row_of(r)] = vec2(largest[r], total[r]);
    barrier();
    [[unroll]] for (int r = 0; r < ROWS; r++) {
        float peak = NO_SCORE, sum = 0;
        [[unroll]] for (int n = 0; n < SPLITS; n++) peak = max(peak, states[n * QUERIES + row_of(r)].x);
        [[unroll]] for (int n = 0; n < SPLITS; n++) {
            vec2 state = states[n * QUERIES + row_of(r)];
            sum += state.y * weight(state.x, peak);
        }
        factors[r] = weight(largest[r], peak) / sum;
    }
#endif
    rescale(factors);
}

// The results pass through shared memory, BATCH fragments of features at a time, and come out as quads.
#define BATCH {{ tile.batch }}
#define RESULT_STRIDE (BATCH * SIDE / 2 + 4)
void deliver_results() {
{% for first in range(0, tile.value_quads * 4 // fragments.k, tile.batch) %}
    {
        const int first = {{ first }}; // NVIDIA's compiler unrolls no loop around a barrier
        {{ "barrier();" if first }}
        [[unroll]] for (int a = 0; a < M_FRAGMENTS; a++)
        [[unroll]] for (int t = 0; t < BATCH; t++) {
            int row = split() * QUERIES + (m_worker() * M_FRAGMENTS + a) * M;
            coopMatStore(results[a * WIDTH + first + t], staged, row * RESULT_STRIDE + t * SIDE / 2, RESULT_STRIDE, STRAIGHT);
        }
        barrier();
        [[unroll]] for (int n = 0; n < QUERIES * BATCH * SIDE / 4; n += THREADS) {
            int pack = divide(n + self(), SIDE / 4);
            int row = modulo(pack, QUERIES), feature = divide(pack, QUERIES) * SIDE + modulo(self(), SIDE / 4) * 4;
            if (feature >= BATCH * SIDE) continue;
            vec4 sum = vec4(0);
            [[unroll]] for (int other = 0; other < SPLITS; other++) {
                int at = (other * QUERIES + row) * RESULT_STRIDE + feature / 2;
                sum += uintBitsToFloat(uvec4(staged[at], staged[at + 1]));
            }
            deliver(row, first * SIDE + feature, sum);
        }
    }
{% endfor %}
}

void attend() {
    fetch_queries(own_query, true);
    [[unroll]] for (int r = 0; r < ROWS; r++) spans[r] = span_of(row_of(r)), largest[r] = NO_SCORE, total[r] = 0;
    [[unroll]] for (int i = 0; i < {{ owned }}; i++) own_keys[i] = PLACES[{{ thread_sum(sums.channel_terms) }} + i];
    [[unroll]] for (int n = 0; n < M_FRAGMENTS * WIDTH; n++) results[n] = Sums(0);
    ivec2 seen = keys_seen();
    fetch_keys(seen.x, true);
    fetch_values(seen.x, true);
    stage_queries();
    barrier();
    [[unroll]] for (int n = 0; n < M_FRAGMENTS * DEPTH; n++)
        coopMatLoad(queries[n], staged, (m_worker() * M_FRAGMENTS + n / DEPTH) * M * KEY_STRIDE + n % DEPTH * SIDE / 4, KEY_STRIDE, STRAIGHT);
    barrier();
    stage_keys();
    stage_values();
    barrier();

    // The next block is on its way while this one is in use.
    [[dont_unroll]] for (int first_key = seen.x; first_key < seen.y; first_key += KEYS) {
        fetch_keys(first_key + KEYS, first_key + KEYS < seen.y);
        fetch_values(first_key + KEYS, first_key + KEYS < seen.y);
        score();
        weigh(first_key + split() * KEY_FRAGMENTS * SIDE);
        add_values();
        barrier();
        stage_keys();
        stage_values();
        barrier();
    }
    normalise();
    deliver_results();
}
{% endblock %}
