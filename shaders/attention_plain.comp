{#
The loop of attention.glsl without matrix units, and without subgroup operations.

  COLUMNS   the invocations that share a query. Each scores four keys of a block, and sums WIDTH quads of features.
  STACK     the queries that one invocation works on, so that they share its reads of keys and values

The queries lie in shared memory throughout. A block's keys and then its values take turns in `block`:
  score        multiplies the queries by the keys, and leaves each invocation's largest score in `shares`
  weigh        turns the scores into `weights`, and rescales the results to the new largest score
  add_values   multiplies the weights by the values
#}
{% extends "attention.glsl" %}
{% block attend %}
#define STACK {{ tile.stack }}
#define COLUMNS (KEYS / 4)
#define WIDTH ((VALUE_QUADS + COLUMNS - 1) / COLUMNS)
int column() { return modulo(self(), COLUMNS); }
int row_of(int r) { return r * (THREADS / COLUMNS) + divide(self(), COLUMNS); }

#define QUAD vec4
QUAD only(bvec4 lanes, QUAD x) { return choose(lanes, x, QUAD(0)); }

// An odd stride spreads neighbouring rows over the banks.
#define KEY_STRIDE (KEY_QUADS | 1)
shared vec4 queries[QUERIES * KEY_STRIDE];
shared vec4 block[KEYS * (KEY_STRIDE > VALUE_QUADS ? KEY_STRIDE : VALUE_QUADS)]; // keys and values in turn
shared vec4 weights[QUERIES * (COLUMNS + 1)];
shared float shares[QUERIES * COLUMNS];
{{ staging("queries", tile.queries, tile.key_quads, "key_features", "query_end", 1, "queries", 0, "KEY_STRIDE") }}
{{ staging("keys", tile.keys, tile.key_quads, "key_features", "keys", "group", "block", 0, "KEY_STRIDE") }}
{{ staging("values", tile.keys, tile.value_quads, "value_features", "keys", "group", "block", 0, "VALUE_QUADS") }}

#define EACH_ROW [[unroll]] for (int r = 0; r < STACK; r++)
#define EACH_KEY [[unroll]] for (int j = 0; j < 4; j++)
Span spans[STACK];
vec4 scores[STACK], results[STACK][WIDTH];
float largest[STACK], total[STACK];

// Lane j is the block's key j * COLUMNS + column().
void score(int first_key) {
    EACH_ROW scores[r] = vec4(0);
    [[dont_unroll]] for (int first = 0; first < KEY_QUADS; first += {{ tile.unroll }})
    [[unroll]] for (int d = 0; d < {{ tile.unroll }}; d++) {
        vec4 k[4];
        EACH_KEY k[j] = block[(j * COLUMNS + column()) * KEY_STRIDE + first + d];
        EACH_ROW {
            vec4 q = queries[row_of(r) * KEY_STRIDE + first + d];
            [[unroll]] for (int i = 0; i < 4; i++) scores[r] = fma(vec4(q[i]), vec4(k[0][i], k[1][i], k[2][i], k[3][i]), scores[r]);
        }
    }
    EACH_ROW {
        if (!sees_plainly(spans[r], first_key, KEYS)) {
            int key = first_key + column();
            if (!spans[r].plain) EACH_KEY scores[r][j] = with_mask(spans[r], row_of(r), key + j * COLUMNS, scores[r][j]);
            EACH_KEY scores[r][j] = within(spans[r], key + j * COLUMNS, scores[r][j]);
        }
        EACH_KEY scores[r][j] = exponent_of_score(scores[r][j]);
        shares[row_of(r) * COLUMNS + column()] = max(max(scores[r].x, scores[r].y), max(scores[r].z, scores[r].w));
    }
}

void weigh() {
    EACH_ROW {
        float peak = largest[r];
        [[unroll]] for (int c = 0; c < COLUMNS; c++) peak = max(peak, shares[row_of(r) * COLUMNS + c]);
        float factor = weight(largest[r], peak);
        largest[r] = peak;
        vec4 w;
        EACH_KEY w[j] = weight(scores[r][j], peak);
        weights[row_of(r) * (COLUMNS + 1) + column()] = w;
        total[r] = fma(total[r], factor, w.x + w.y + (w.z + w.w));
        [[unroll]] for (int t = 0; t < WIDTH; t++) results[r][t] *= factor;
    }
}

void add_values() {
    [[dont_unroll]] for (int first = 0; first < COLUMNS; first += {{ tile.unroll if tile.unroll < 2 else 2 }})
    [[unroll]] for (int c = 0; c < {{ tile.unroll if tile.unroll < 2 else 2 }}; c++) {
        vec4 w[STACK];
        EACH_ROW w[r] = weights[row_of(r) * (COLUMNS + 1) + first + c];
        EACH_KEY [[unroll]] for (int t = 0; t < WIDTH; t++) {
            int quad = t * COLUMNS + column();
            vec4 v = block[(j * COLUMNS + first + c) * VALUE_QUADS + ((t + 1) * COLUMNS <= VALUE_QUADS ? quad : min(quad, VALUE_QUADS - 1))];
            EACH_ROW results[r][t] = fma(vec4(w[r][j]), v, results[r][t]);
        }
    }
}

void attend() {
    fetch_queries(own_query, true);
    EACH_ROW {
        spans[r] = span_of(row_of(r)), largest[r] = NO_SCORE, total[r] = 0;
        [[unroll]] for (int t = 0; t < WIDTH; t++) results[r][t] = vec4(0);
    }
    ivec2 seen = keys_seen();
    fetch_keys(seen.x, true);
    stage_queries();

    // While one operand is in use, the other is on its way.
    [[dont_unroll]] for (int first_key = seen.x; first_key < seen.y; first_key += KEYS) {
        stage_keys();
        fetch_values(first_key, true);
        barrier();
        score(first_key);
        barrier();
        stage_values();
        fetch_keys(first_key + KEYS, first_key + KEYS < seen.y);
        weigh();
        barrier();
        add_values();
        barrier();
    }

    EACH_ROW shares[row_of(r) * COLUMNS + column()] = total[r];
    barrier();
    EACH_ROW {
        float sum = 0;
        [[unroll]] for (int c = 0; c < COLUMNS; c++) sum += shares[row_of(r) * COLUMNS + c];
        [[unroll]] for (int t = 0; t < WIDTH; t++) deliver(row_of(r), (t * COLUMNS + column()) * 4, results[r][t] / sum);
    }
}
{% endblock %}
