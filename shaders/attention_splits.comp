{#
One query's attention to one split of the keys. See compiler/kernels/decoding/split_attention.py.

A workgroup goes through its split in blocks of BLOCK keys. Its time is mostly latency, so it asks for all of a
block's keys and values at once. It has WORKERS workers of VALUE_THREADS invocations, and each worker takes
VALUE_LOADS keys of a block:

  scores     KEY_THREADS invocations share each key. Each leaves its part of the score in `terms`.
  softmax    Each invocation of a worker takes one quad of features, for all the worker's values. It keeps a
             running softmax: the `largest` score so far, the `weight` of all powers, and the weighted `sum`.
  merge      After the last block, the workers' results become one record. Whoever reads the records merges those.

With `appends`, the last key and value are not in their caches yet. The workgroup of the last split computes them,
and one workgroup for each stored head writes them there.
#}
#define BLOCK {{ share.block }}
#define KEY_THREADS {{ share.key_threads }}
#define VALUE_THREADS {{ share.value_threads }}
#define KEY_FEATURES {{ key_features }}
#define KEY_QUADS ((KEY_FEATURES + 3) / 4)
#define VALUE_QUADS {{ (value_features + 3) // 4 }}
#define KEY_LOADS ((KEY_QUADS + KEY_THREADS - 1) / KEY_THREADS)
#define WORKERS (THREADS / VALUE_THREADS)
#define VALUE_LOADS (BLOCK / WORKERS)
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
shared float tops[WORKERS], weights[WORKERS];
{% if appends %}
#define STORED_KEYS (keys - 1)
shared QUAD new_key[KEY_QUADS], new_value[VALUE_QUADS];
{% else %}
#define STORED_KEYS keys
{% endif %}

int self() { return int(gl_LocalInvocationID.x); }
int worker() { return divide(self(), VALUE_THREADS); }
int key_thread() { return modulo(self(), KEY_THREADS); }
int value_thread() { return modulo(self(), VALUE_THREADS); }

// The query, the new key and the new value each have a worker of their own, so that all three are under way at once.
// Those are the last workers, which have no keys in a short sequence.
bool prepares(int job, int quads) { return worker() == WORKERS - 1 - job % WORKERS && value_thread() < quads; }

void prepare(int item, int head, int query, bool has_last_key) {
    int key_head = divide(head, group), quad = value_thread();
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
        int first = block + worker() * VALUE_LOADS, key = min(block + divide(self(), KEY_THREADS), end - 1);
        int value_quad = min(value_thread(), VALUE_QUADS - 1);
        QUAD key_quads[KEY_LOADS], value_quads[VALUE_LOADS];
        float bias;
        if (first < end) {
            [[unroll]] for (int n = 0; n < KEY_LOADS; n++)
                key_quads[n] = load_key(item, key_head, min(key, STORED_KEYS - 1), 4 * min(n * KEY_THREADS + key_thread(), KEY_QUADS - 1));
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
                    key_quads[n] = new_key[min(n * KEY_THREADS + key_thread(), KEY_QUADS - 1)];
                QUAD fresh = new_value[value_quad];
                [[unroll]] for (int n = 0; n < VALUE_LOADS; n++) value_quads[n] = first + n >= STORED_KEYS ? fresh : value_quads[n];
            }
{% endif %}
            vec4 products = vec4(0);
            [[unroll]] for (int n = 0; n < KEY_LOADS; n++) {
                int quad = n * KEY_THREADS + key_thread();
                vec4 more = fma(WIDENED(key_quads[n]), query_quads[min(quad, KEY_QUADS - 1)], products);
                if (quad < KEY_QUADS) products = choose(real_lanes(4 * quad, KEY_FEATURES), more, products);
            }
            terms[self()] = products.x + products.y + (products.z + products.w) + (key_thread() == 0 ? bias : 0);
        }
        barrier();

        if (first < end) {
            float scores[VALUE_LOADS], before = largest;
            [[unroll]] for (int n = 0; n < VALUE_LOADS; n++) {
                precise float score = terms[(worker() * VALUE_LOADS + n) * KEY_THREADS];
                [[unroll]] for (int other = 1; other < KEY_THREADS; other++)
                    score += terms[(worker() * VALUE_LOADS + n) * KEY_THREADS + other];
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

    if (value_thread() == 0) tops[worker()] = largest;
    barrier();
    float top = largest, factor = 0;
    if (begin + worker() * VALUE_LOADS < end) {
        [[unroll]] for (int other = 0; other < WORKERS; other++) top = max(top, tops[other]);
        factor = exp(largest - top);
    }
    sums[self()] = sum * factor;
    if (value_thread() == 0) weights[worker()] = weight * factor;
    barrier();
    if (self() >= VALUE_QUADS) return;
    precise vec4 total = sums[self()];
    precise float total_weight = weights[0];
    [[unroll]] for (int other = 1; other < WORKERS; other++) {
        total += sums[other * VALUE_THREADS + self()];
        total_weight += weights[other];
    }
    int record = (split * heads + head) * {{ record }};
    store(item, 0, query, record + 4 * self(), total);
    if (self() == 0) store(item, 0, query, record + 4 * VALUE_QUADS, vec4(top, total_weight, 0, 0));
}
