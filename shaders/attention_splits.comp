{# One query's attention to its share of the keys. See compiler/kernels/decoding/split_attention.py.

   A block's keys and values are all asked for at once, as the time is that of waiting for them. Teams of
   KEY_LANES make the scores. Then each team of VALUE_LANES keeps a running softmax over its own keys. #}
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
shared vec2 totals[TEAMS];

{% if appends %}
#define STORED_KEYS (keys - 1)
shared QUAD new_key[KEY_QUADS], new_value[VALUE_QUADS];

// Other invocations than the query's compute these, so that all three are under way at once.
void compute_new_token(int item, int key_head, bool stores) {
    int quad = int(gl_LocalInvocationID.x) + THREADS / 4 & THREADS - 1;
    if (quad < KEY_QUADS) {
        vec4 key = compute_key(item, key_head, 0, 4 * quad);
        new_key[quad] = AS_LOADED(key);
        if (stores) append_key(item, key_head, 0, 4 * quad, key);
    }
    quad = quad + THREADS / 4 & THREADS - 1;
    if (quad < VALUE_QUADS) {
        vec4 value = compute_value(item, key_head, 0, 4 * quad);
        new_value[quad] = AS_LOADED(value);
        if (stores) append_value(item, key_head, 0, 4 * quad, value);
    }
}
{% else %}
#define STORED_KEYS keys
{% endif %}

void kernel() {
    // Heads vary fastest, so that those which share their keys find them in the device's cache.
    int head = modulo(workgroup(), heads), split = modulo(divide(workgroup(), heads), splits);
    int row = divide(workgroup(), heads * splits);
    int query = modulo(row, queries), item = first_item + divide(row, queries), key_head = divide(head, group);
    int begin = split * split_keys, end = min(begin + split_keys, keys);
    if (workgroup() >= workgroups || begin >= end) return;

    int self = int(gl_LocalInvocationID.x);
    int key_lane = modulo(self, KEY_LANES), value_lane = modulo(self, VALUE_LANES);
    int team = divide(self, VALUE_LANES);
    float largest = LOWEST, weight = 0;
    vec4 sum = vec4(0);
    for (int first = begin; first < end; first += BLOCK) {
        int key = min(first + divide(self, KEY_LANES), end - 1);
        QUAD key_quads[KEY_LOADS], value_quads[VALUE_LOADS];
        [[unroll]] for (int n = 0; n < KEY_LOADS; n++)
            key_quads[n] = load_key(item, key_head, min(key, STORED_KEYS - 1), 4 * min(n * KEY_LANES + key_lane, KEY_QUADS - 1));
        [[unroll]] for (int n = 0; n < VALUE_LOADS; n++) {
            int token = min(first + team * VALUE_LOADS + n, end - 1);
            value_quads[n] = load_value(item, key_head, min(token, STORED_KEYS - 1), 4 * min(value_lane, VALUE_QUADS - 1));
        }
        float bias = {{ "load_mask(item, head, query, key).x" if masked else "0" }};
        if (first == begin && self < KEY_QUADS) query_quads[self] = load_query(item, head, query, 4 * self) * scale;
{% if appends %}
        bool is_last = first + BLOCK >= keys && end == keys;
        if (is_last) compute_new_token(item, key_head, query == 0 && head == key_head * group);
        barrier();
        if (is_last) {
            if (key == STORED_KEYS) [[unroll]] for (int n = 0; n < KEY_LOADS; n++)
                key_quads[n] = new_key[min(n * KEY_LANES + key_lane, KEY_QUADS - 1)];
            [[unroll]] for (int n = 0; n < VALUE_LOADS; n++)
                if (first + team * VALUE_LOADS + n == STORED_KEYS) value_quads[n] = new_value[min(value_lane, VALUE_QUADS - 1)];
        }
{% else %}
        barrier();
{% endif %}

        vec4 products = vec4(0);
        [[unroll]] for (int n = 0; n < KEY_LOADS; n++) {
            int quad = n * KEY_LANES + key_lane;
            vec4 more = fma(WIDENED(key_quads[n]), query_quads[min(quad, KEY_QUADS - 1)], products);
            if (quad < KEY_QUADS) products = choose(real_lanes(4 * quad, KEY_FEATURES), more, products);
        }
        terms[self] = products.x + products.y + (products.z + products.w) + (key_lane == 0 ? bias : 0);
        barrier();

        if (first + team * VALUE_LOADS < end) {
            float scores[VALUE_LOADS], before = largest;
            [[unroll]] for (int n = 0; n < VALUE_LOADS; n++) {
                precise float score = 0;
                [[unroll]] for (int lane = 0; lane < KEY_LANES; lane++)
                    score += terms[(team * VALUE_LOADS + n) * KEY_LANES + lane];
                scores[n] = score;
                largest = max(largest, score);  // past the end, it is the last key's again
            }
            float factor = exp(before - largest);
            sum *= factor;
            weight *= factor;
            [[unroll]] for (int n = 0; n < VALUE_LOADS; n++) {
                if (first + team * VALUE_LOADS + n >= end) continue;
                float power = exp(scores[n] - largest);
                sum = fma(WIDENED(value_quads[n]), vec4(power), sum);
                weight += power;
            }
        }
    }

    sums[self] = sum;
    if (value_lane == 0) totals[team] = vec2(largest, weight);
    barrier();
    if (self >= VALUE_QUADS) return;
    for (int other = 0; other < TEAMS; other++) largest = max(largest, totals[other].x);
    sum = vec4(0);
    weight = 0;
    for (int other = 0; other < TEAMS; other++) {
        float factor = exp(totals[other].x - largest);
        sum = fma(sums[other * VALUE_LANES + self], vec4(factor), sum);
        weight = fma(totals[other].y, factor, weight);
    }
    int record = (split * heads + head) * {{ record }};
    store(item, 0, query, record + 4 * self, sum);
    if (self == 0) store(item, 0, query, record + 4 * VALUE_QUADS, vec4(largest, weight, 0, 0));
}
