{#
One query's attention to one split of the keys. See compiler/kernels/decoding/split_attention.py.

A workgroup goes through its split in blocks of BLOCK keys. Its time is mostly latency, so it asks for all of a
block's keys and values at once. It has TEAMS teams of VALUE_LANES invocations, and each team takes VALUE_LOADS
keys of a block:

  scores     KEY_LANES invocations share each key. Each leaves its part of the score in `terms`.
  softmax    Each invocation of the team takes one quad of features, for all the team's values. It keeps a running
             softmax: the `largest` score so far, the `weight` of all powers, and the weighted `sum`.
  merge      After the last block, the teams' results become one record. Whoever reads the records merges those.

With `appends`, the last key and value are not in their caches yet. The workgroup of the last split computes them,
and one workgroup for each stored head writes them there.
#}
#define BLOCK {{ share.block }}
#define KEY_LANES {{ share.key_lanes }}
#define VALUE_LANES {{ share.value_lanes }}
#define KEY_FEATURES {{ key_features }}
#define KEY_QUADS ((KEY_FEATURES + 3) / 4)
#define VALUE_QUADS {{ (value_features + 3) // 4 }}
#define KEY_LOADS ((KEY_QUADS + KEY_LANES - 1) / KEY_LANES)
#define TEAMS (THREADS / VALUE_LANES)
#define VALUE_LOADS (BLOCK / TEAMS)
{% if halves %}
#define QUAD uvec2
#define WIDENED(quad) unpack_halves(quad)
#define AS_LOADED(quad) pack_halves(quad)
{% else %}
#define QUAD vec4
#define WIDENED(quad) (quad)
#define AS_LOADED(quad) (quad)
{% endif %}

shared vec4 query_quads[KEY_QUADS];
shared float terms[THREADS];
shared vec4 sums[THREADS];
shared float tops[TEAMS], weights[TEAMS];
{% if appends %}
#define STORED_KEYS (keys - 1)
shared QUAD new_key[KEY_QUADS], new_value[VALUE_QUADS];
{% else %}
#define STORED_KEYS keys
{% endif %}

int self() { return int(gl_LocalInvocationID.x); }
int team() { return divide(self(), VALUE_LANES); }
int key_lane() { return modulo(self(), KEY_LANES); }
int value_lane() { return modulo(self(), VALUE_LANES); }

// The query, the new key and the new value each have a team of their own, so that all three are under way at once.
// Those are the last teams, which have no keys in a short sequence.
bool prepares(int job, int quads) { return team() == TEAMS - 1 - job % TEAMS && value_lane() < quads; }

void prepare(int item, int head, int query, bool has_last_key) {
    int key_head = divide(head, group), quad = value_lane();
    if (prepares(0, KEY_QUADS)) query_quads[quad] = load_query(item, head, query, 4 * quad) * scale;
{% for name, quads in (("key", "KEY_QUADS"), ("value", "VALUE_QUADS")) if appends %}
    if (has_last_key && prepares({{ loop.index }}, {{ quads }})) {
        vec4 x = compute_{{ name }}(item, key_head, 0, 4 * quad);
        new_{{ name }}[quad] = AS_LOADED(x);
        if (query == 0 && head == key_head * group) append_{{ name }}(item, key_head, 0, 4 * quad, x);
    }
{% endfor %}
}

void kernel() {
    // Heads vary fastest, so that those which share their keys find them in the device's cache.
    int head = modulo(workgroup(), heads), split = modulo(divide(workgroup(), heads), splits);
    int row = divide(workgroup(), heads * splits);
    int query = modulo(row, queries), item = first_item + divide(row, queries), key_head = divide(head, group);
    int begin = split * split_keys, end = min(begin + split_keys, keys);
    if (workgroup() >= workgroups || begin >= end) return;

    float largest = LOWEST, weight = 0;
    vec4 sum = vec4(0);
    for (int block = begin; block < end; block += BLOCK) {
        int first = block + team() * VALUE_LOADS, key = min(block + divide(self(), KEY_LANES), end - 1);
        int value_quad = min(value_lane(), VALUE_QUADS - 1);
        QUAD key_quads[KEY_LOADS], value_quads[VALUE_LOADS];
        float bias;
        if (first < end) {
            [[unroll]] for (int n = 0; n < KEY_LOADS; n++)
                key_quads[n] = load_key(item, key_head, min(key, STORED_KEYS - 1), 4 * min(n * KEY_LANES + key_lane(), KEY_QUADS - 1));
            [[unroll]] for (int n = 0; n < VALUE_LOADS; n++)
                value_quads[n] = load_value(item, key_head, min(first + n, min(end, STORED_KEYS) - 1), 4 * value_quad);
            bias = {{ "load_mask(item, head, query, key).x" if masked else "0" }};
        }
        if (block == begin) prepare(item, head, query, end == keys);
        barrier();

        if (first < end) {
{% if appends %}
            [[dont_flatten]] if (end == keys && first + VALUE_LOADS >= keys) {
                if (key == STORED_KEYS) [[unroll]] for (int n = 0; n < KEY_LOADS; n++)
                    key_quads[n] = new_key[min(n * KEY_LANES + key_lane(), KEY_QUADS - 1)];
                QUAD fresh = new_value[value_quad];
                [[unroll]] for (int n = 0; n < VALUE_LOADS; n++) value_quads[n] = first + n >= STORED_KEYS ? fresh : value_quads[n];
            }
{% endif %}
            vec4 products = vec4(0);
            [[unroll]] for (int n = 0; n < KEY_LOADS; n++) {
                int quad = n * KEY_LANES + key_lane();
                vec4 more = fma(WIDENED(key_quads[n]), query_quads[min(quad, KEY_QUADS - 1)], products);
                if (quad < KEY_QUADS) products = choose(real_lanes(4 * quad, KEY_FEATURES), more, products);
            }
            terms[self()] = products.x + products.y + (products.z + products.w) + (key_lane() == 0 ? bias : 0);
        }
        barrier();

        if (first < end) {
            float scores[VALUE_LOADS], before = largest;
            [[unroll]] for (int n = 0; n < VALUE_LOADS; n++) {
                precise float score = terms[(team() * VALUE_LOADS + n) * KEY_LANES];
                [[unroll]] for (int lane = 1; lane < KEY_LANES; lane++)
                    score += terms[(team() * VALUE_LOADS + n) * KEY_LANES + lane];
                scores[n] = score;
                largest = max(largest, score);  // past the end, it is the last key's again
            }
            float factor = exp(before - largest);
            sum *= factor;
            weight *= factor;
            [[unroll]] for (int n = 0; n < VALUE_LOADS; n++) {
                float power = mix(0.0, exp(scores[n] - largest), first + n < end);
                sum = fma(WIDENED(value_quads[n]), vec4(power), sum);
                weight += power;
            }
        }
    }

    if (value_lane() == 0) tops[team()] = largest;
    barrier();
    float top = largest, factor = 0;
    if (begin + team() * VALUE_LOADS < end) {
        [[unroll]] for (int other = 0; other < TEAMS; other++) top = max(top, tops[other]);
        factor = exp(largest - top);
    }
    sums[self()] = sum * factor;
    if (value_lane() == 0) weights[team()] = weight * factor;
    barrier();
    if (self() >= VALUE_QUADS) return;
    precise vec4 total = sums[self()];
    precise float total_weight = weights[0];
    [[unroll]] for (int other = 1; other < TEAMS; other++) {
        total += sums[other * VALUE_LANES + self()];
        total_weight += weights[other];
    }
    int record = (split * heads + head) * {{ record }};
    store(item, 0, query, record + 4 * self(), total);
    if (self() == 0) store(item, 0, query, record + 4 * VALUE_QUADS, vec4(top, total_weight, 0, 0));
}
