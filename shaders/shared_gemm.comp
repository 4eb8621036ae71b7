{#
A convolution or a matrix product without matrix units, whose operands pass through shared memory. M, N and K, the
columns of taps and the weights' order are those of contract.glsl. Shared memory pays because each operand is
transformed only once for the whole workgroup, in one or both of two ways:

- With a WIDTH above 1, a row of three taps becomes Winograd's F(WIDTH, 3): WIDTH results side by side take POINTS
  products and not 3 * WIDTH. The taps down a column stay as they are, and a STACK of rows shares their loads.
- With `halves`, the products are in packed fp16. Every `flush` steps, their sums are added to sums in fp32.

  word   16 bytes: LANES input channels of one pixel, or the weights of four output channels for PARTS inputs
  unit   LANES input channels at one column of taps, or with Winograd at three. K is counted in units.
  step   the DEPTH units that are in shared memory together
  job    one word of inputs or of weights, at all points. An invocation fetches it, transforms it and stages it.
  turn   a round in which each invocation takes one of a step's jobs
  gemm   the product of one point over one of the SPLITS shares of K. M_WORKERS x N_WORKERS invocations compute it.

              N ->  QUADS = OWN_QUADS * N_WORKERS
             +-------+-------+
          M  | 0   2 | 0   2 |   One gemm's tile. Each number is a quad of sums for a stack of pixels, and names its
          |  | 1   3 | 1   3 |   invocation. Here M_WORKERS = N_WORKERS = OWN_STACKS = OWN_QUADS = 2. Neighbouring
          v  +-------+-------+   invocations read neighbouring words, so that they use different banks.
             | 0   2 | 0   2 |
             | 1   3 | 1   3 |   STACKS = OWN_STACKS * M_WORKERS
             +-------+-------+
       x POINTS x SPLITS such gemms. In the end their sums meet in shared memory, BATCH at a time.

Shared memory holds the inputs and then the weights, with the last index varying fastest:
  inputs   [POINTS][DEPTH][ROWS][STACKS]
  weights  [POINTS][COLUMN][DEPTH][QUADS / RUN][4 words of a unit][RUN]
A job's number is its place within one point. While a step is multiplied, the next is fetched into registers.

The capitals are written into the source from a Tile (kernels/shared_gemm/tiles.py). The parameters are those of
contract.glsl, and `row_end`, where the results end along a row.

An infinity would spoil its neighbours in Winograd's sums, and one in fp16 may not be real. So a result that is not
finite is computed again, plainly and in fp32.
#}
{% set halves = tile.form.halves %}
{% import "include/space.glsl" as space %}
{{ space.positions(walk.rank) }}
{{ space.locator("locate_pixel", walk) }}
{{ space.locator("locate_slice", slices) }}
{{ space.sliding(windows, walk, rows) }}

#define WIDTH {{ tile.width }}
#define POINTS {{ tile.points }}
#define OWN_STACKS {{ tile.stacks }}
#define OWN_QUADS {{ tile.quads }}
#define M_WORKERS {{ tile.m_workers }}
#define N_WORKERS {{ tile.n_workers }}
#define SPLITS {{ tile.splits }}
#define DEPTH {{ tile.depth * tile.splits }}
#define BATCH {{ tile.batch }}
#define RUN {{ [tile.n_workers, 4] | min }}

#define LAST (RANK - 1)
#define JOINT_TAPS (WIDTH > 1 ? 3 : 1)
#define UNIT_TAPS (TAPS / JOINT_TAPS)
#define WORKERS (M_WORKERS * N_WORKERS)
#define STACKS (OWN_STACKS * M_WORKERS)
#define QUADS (OWN_QUADS * N_WORKERS)
#define SUMS (OWN_QUADS * OWN_STACKS * STACK)
#define INPUT_JOBS (DEPTH * ROWS * STACKS)
#define WEIGHT_JOBS (COLUMN * DEPTH * 4 * QUADS)
#define INPUT_TURNS ((INPUT_JOBS + THREADS - 1) / THREADS)
#define WEIGHT_TURNS ((WEIGHT_JOBS + THREADS - 1) / THREADS)

{% if halves %}
#define PARTS 2
#define Part f16vec4
Part part(uvec4 word, int n) { return Part(unpackFloat2x16(word[2 * n]), unpackFloat2x16(word[2 * n + 1])); }
void set_part(inout uvec4 word, int n, Part v) {
    word[2 * n] = packFloat2x16(v.xy);
    word[2 * n + 1] = packFloat2x16(v.zw);
}
uvec4 first_channels(int count) {
    return uvec4(lessThan(ivec4(0, 2, 4, 6), ivec4(count))) * 0xffffu + uvec4(lessThan(ivec4(1, 3, 5, 7), ivec4(count))) * 0xffff0000u;
}
{% else %}
#define PARTS 1
#define Part vec4
Part part(uvec4 word, int n) { return uintBitsToFloat(word); }
void set_part(inout uvec4 word, int n, Part v) { word = floatBitsToUint(v); }
uvec4 first_channels(int count) { return uvec4(lessThan(ivec4(0, 1, 2, 3), ivec4(count))) * ~0u; }
{% endif %}
#define LANES (4 * PARTS)
{% include "include/winograd.glsl" %}

shared uvec4 staged[{{ tile.shared_words }}];
int inputs_at(int point) { return point * INPUT_JOBS; }
int weights_at(int point) { return inputs_at(POINTS) + point * WEIGHT_JOBS; }

int self, m_worker, n_worker, first_stack, first_quad;
int slice[RANK];

void locate_stack(int stack, out int p[RANK]) {
    p = slice;
    locate_pixel(min(stack, m_total - 1), p);
    p[LAST] *= WIDTH;
}

int last_quad() { return divide(n_end - 1, 4); }
int blocks() { return divide(input_channels + 3, 4); }
bool whole_steps() { return input_channels % LANES == 0 && input_channels / LANES * UNIT_TAPS % DEPTH == 0; }

{{ "uvec2" if halves else "vec4" }} load_input(int p[RANK], int channel) {
    p[{{ axis }}] = min(channel, input_channels - 1 & ~3);
    return load(AT(p));
}

uvec4 load_weights(int quad, int channel, int tap, int k) {
    int step = (min(channel >> 2, blocks() - 1) * TAPS + tap) * COLUMN + k;
    return weight_words({% for a in weight_axes %}slice[{{ a }}], {% endfor %}min(quad, last_quad()), step, (channel & 3) * 4);
}

vec4 weight_quad(uvec4 word, int channel) {
    return {{ "unpack_halves((channel & 1) == 0 ? word.xy : word.zw)" if element == "f16" else "uintBitsToFloat(word)" }};
}

int corners[INPUT_TURNS][RANK], row_offsets[INPUT_TURNS];
uvec4 inputs[INPUT_TURNS][POINTS], weights[WEIGHT_TURNS][JOINT_TAPS];

int input_job(int turn) { return turn * THREADS + self; }
// The weights' jobs start at another invocation, so that the last turns of both kinds spread over the workgroup.
int weight_job(int turn) { return turn * THREADS + modulo(self + WEIGHT_JOBS, THREADS); }
bool has_input_job(int turn) { return (turn + 1) * THREADS <= INPUT_JOBS || input_job(turn) < INPUT_JOBS; }
bool has_weight_job(int turn) { return (turn + 1) * THREADS <= WEIGHT_JOBS || weight_job(turn) < WEIGHT_JOBS; }
int input_unit(int step, int turn) { return step * DEPTH + divide(input_job(turn), ROWS * STACKS); }
int weight_unit(int step, int turn) { return step * DEPTH + modulo(divide(weight_job(turn), 4 * QUADS), DEPTH); }
int channel_of(int unit) { return divide(unit, UNIT_TAPS) * LANES; }
int tap_of(int unit) { return modulo(unit, UNIT_TAPS) * JOINT_TAPS; }
int weight_channel(int step, int turn) {
    return channel_of(weight_unit(step, turn)) + modulo(divide(weight_job(turn), RUN), 4) * PARTS;
}

void fetch_inputs(int step, int turn) {
    int unit = input_unit(step, turn), channel = channel_of(unit);
    [[unroll]] for (int n = 0; n < POINTS; n++) {
        int p[RANK] = corners[turn];
        p[LAST] += n;
        if (to_input(p, tap_of(unit), row_offsets[turn])) inputs[turn][n] = {{ "uvec4(load_input(p, channel), load_input(p, channel + 4))" if halves else "floatBitsToUint(load_input(p, channel))" }};
    }
}

void fetch_weights(int step, int turn) {
    int job = weight_job(turn), k = COLUMN == 1 ? 0 : divide(job, DEPTH * 4 * QUADS);
    int quad = first_quad + modulo(divide(job, 4 * RUN), QUADS / RUN) * RUN + modulo(job, RUN);
    [[unroll]] for (int n = 0; n < JOINT_TAPS; n++)
        weights[turn][n] = load_weights(quad, weight_channel(step, turn), tap_of(weight_unit(step, turn)) + n, k);
}

void stage_inputs(int step, int turn) {
    uvec4 words[POINTS] = inputs[turn];
    int channels = whole_steps() ? LANES : input_channels - channel_of(input_unit(step, turn));
    [[unroll]] for (int n = 0; n < POINTS; n++) words[n] &= first_channels(channels);
    [[unroll]] for (int h = 0; h < PARTS; h++) {
        Part v[POINTS];
        [[unroll]] for (int n = 0; n < POINTS; n++) v[n] = part(words[n], h);
        transform_inputs(v);
        [[unroll]] for (int n = 0; n < POINTS; n++) set_part(words[n], h, v[n]);
    }
    [[unroll]] for (int n = 0; n < POINTS; n++) staged[inputs_at(n) + input_job(turn)] = words[n];
}

void stage_weights(int step, int turn) {
    uvec4 words[POINTS];
    int channel = weight_channel(step, turn);
    [[unroll]] for (int h = 0; h < PARTS; h++) {
        Part v[POINTS];
        [[unroll]] for (int n = 0; n < JOINT_TAPS; n++) {
            uvec4 word = whole_steps() || channel < input_channels ? weights[turn][n] : uvec4(0);
            v[n] = {{ "part(word, h)" if halves else "weight_quad(word, channel)" }};
        }
        transform_weights(v);
        [[unroll]] for (int n = 0; n < POINTS; n++) set_part(words[n], h, v[n]);
    }
    [[unroll]] for (int n = 0; n < POINTS; n++) staged[weights_at(n) + weight_job(turn)] = words[n];
}

// The branches keep a compiler from putting these loads off until after the products. Padding stays zero.
void fetch(int step, bool wanted) {
    [[unroll]] for (int turn = 0; turn < INPUT_TURNS; turn++) {
        [[unroll]] for (int n = 0; n < POINTS; n++) inputs[turn][n] = uvec4(0);
        [[dont_flatten]] if (wanted && has_input_job(turn)) fetch_inputs(step, turn);
    }
    [[unroll]] for (int turn = 0; turn < WEIGHT_TURNS; turn++) {
        [[unroll]] for (int n = 0; n < JOINT_TAPS; n++) weights[turn][n] = uvec4(0);
        [[dont_flatten]] if (wanted && has_weight_job(turn)) fetch_weights(step, turn);
    }
}

void stage(int step) {
    [[unroll]] for (int turn = 0; turn < INPUT_TURNS; turn++) if (has_input_job(turn)) stage_inputs(step, turn);
    [[unroll]] for (int turn = 0; turn < WEIGHT_TURNS; turn++) if (has_weight_job(turn)) stage_weights(step, turn);
}

vec4 sums[SUMS];
{% if halves %}
f16vec4 partial[SUMS];
{% endif %}

void multiply(int point, int split) {
    [[unroll]] for (int own = 0; own < DEPTH / SPLITS; own++) {
        int d = own * SPLITS + split;
        uvec4 x[OWN_STACKS * ROWS];
        [[unroll]] for (int n = 0; n < OWN_STACKS * ROWS; n++)
            x[n] = staged[inputs_at(point) + (d * ROWS + n % ROWS) * STACKS + n / ROWS * M_WORKERS + m_worker];
        int first = weights_at(point) + d * 4 * QUADS + divide(n_worker, RUN) * 4 * RUN + modulo(n_worker, RUN);
        [[unroll]] for (int lane = 0; lane < 4; lane++)
        [[unroll]] for (int k = 0; k < COLUMN; k++)
        [[unroll]] for (int t = 0; t < OWN_QUADS; t++) {
            uvec4 w = staged[first + k * DEPTH * 4 * QUADS + t * 4 * N_WORKERS + lane * RUN];
            [[unroll]] for (int h = 0; h < PARTS; h++)
            [[unroll]] for (int m = 0; m < OWN_STACKS * STACK; m++) {
                int n = t * OWN_STACKS * STACK + m;
                uint value = x[m / STACK * ROWS + ROW_OF[m % STACK * COLUMN + k]][lane];
{% if halves %}
                partial[n] = fma(f16vec4(unpackFloat2x16(value)[h]), part(w, h), partial[n]);
{% else %}
                sums[n] += uintBitsToFloat(value) * part(w, h);
{% endif %}
            }
        }
    }
}

void take_step(int step, int steps, int point, int split) {
    fetch(step + 1, step + 1 < steps);
    multiply(point, split);
    barrier();
    stage(step + 1);
    barrier();
}

void accumulate(int point, int split) {
    [[unroll]] for (int turn = 0; turn < INPUT_TURNS; turn++) {
        locate_stack(first_stack + modulo(input_job(turn), STACKS), corners[turn]);
        row_offsets[turn] = modulo(divide(input_job(turn), STACKS), ROWS);
    }
    [[unroll]] for (int n = 0; n < SUMS; n++) sums[n] = vec4(0);
    int steps = divide(divide(input_channels + LANES - 1, LANES) * UNIT_TAPS + DEPTH - 1, DEPTH);
    fetch(0, true);
    stage(0);
    barrier();
{% if halves %}
    [[dont_unroll]] for (int first = 0; first < steps; first += {{ flush }}) {
        [[unroll]] for (int n = 0; n < SUMS; n++) partial[n] = f16vec4(0);
    {% if flush == 1 %}
        take_step(first, steps, point, split);
    {% else %}
        [[dont_unroll]] for (int step = first; step < min(first + {{ flush }}, steps); step++) take_step(step, steps, point, split);
    {% endif %}
        [[unroll]] for (int n = 0; n < SUMS; n++) sums[n] += vec4(partial[n]);
    }
{% else %}
    [[dont_unroll]] for (int step = 0; step < steps; step++) take_step(step, steps, point, split);
{% endif %}
}

bool locate_sum(int n, out int p[RANK]) {
    int m = modulo(n, OWN_STACKS * STACK), quad = first_quad + divide(n, OWN_STACKS * STACK) * N_WORKERS + n_worker;
    int stack = first_stack + divide(m, STACK) * M_WORKERS + m_worker;
    locate_stack(stack, p);
    p[{{ axis }}] = quad * 4;
    return descend(p, modulo(m, STACK)) && n < SUMS && stack < m_total && quad <= last_quad();
}

bool go_right(inout int p[RANK], int n) {
    if (n == 0) return true;
    bool inside = p[LAST] + n < row_end;
    p[LAST] = min(p[LAST] + n, row_end - 1);
    return inside;
}

// Computes one quad of results by the definition, in fp32.
vec4 plain_sum(int result[RANK]) {
    vec4 sum = vec4(0);
    [[dont_unroll]] for (int n = 0; n < blocks() * TAPS * COLUMN; n++) {
        int channel = divide(n, TAPS * COLUMN) * 4, tap = modulo(divide(n, COLUMN), TAPS), k = modulo(n, COLUMN);
        int p[RANK] = result;
        bool inside = to_input(p, tap, k);
        vec4 x = {{ "unpack_halves" if halves else "" }}(load_input(p, channel));
        x = inside ? fill_spare(x, channel, input_channels, 0) : vec4(0);
        [[unroll]] for (int lane = 0; lane < 4; lane++)
            sum += x[lane] * weight_quad(load_weights(result[{{ axis }}] >> 2, channel + lane, tap, k), lane);
    }
    return sum;
}

// Stores the WIDTH results from `first` on, unless one is not finite.
bool deliver(int first[RANK], vec4 v[POINTS]) {
    transform_sums(v);
{% if halves or tile.width > 1 %}
    vec4 together = v[0];
    [[unroll]] for (int n = 1; n < WIDTH; n++) together += v[n];
    if (floatBitsToUint(together.x + together.y + together.z + together.w) << 1 >= 0xff000000u) return false;
{% endif %}
    RESULT results[WIDTH];
    [[unroll]] for (int n = 0; n < WIDTH; n++) {
        int p[RANK] = first;
        go_right(p, n);
        results[n] = finish(AT(p), v[n]);
    }
    [[unroll]] for (int n = 0; n < WIDTH; n++) {
        int p[RANK] = first;
        if (go_right(p, n)) store(AT(p), results[n]);
    }
    return true;
}

void kernel() {
    if (workgroup() >= workgroups) return;
    self = int(gl_LocalInvocationID.x);
    int worker = modulo(self, WORKERS), gemm = THREADS == WORKERS ? 0 : divide(self, WORKERS);
    // A warp covers two rows of workers for each RUN columns, so it reads few different words.
    m_worker = (worker & 1) + modulo(divide(worker, 2 * RUN), M_WORKERS / 2) * 2;
    n_worker = modulo(worker >> 1, RUN) + divide(worker, M_WORKERS * RUN) * RUN;
    int block = divide(workgroup(), n_blocks);
    first_stack = modulo(block, m_blocks) * STACKS;
    first_quad = first_n_fragment + modulo(workgroup(), n_blocks) * QUADS;
    slice = ORIGIN;
    locate_slice(divide(block, m_blocks), slice);

    accumulate(modulo(gemm, POINTS), SPLITS == 1 ? 0 : divide(gemm, POINTS));

    uint spoilt = 0u;
    int p[RANK];
    vec4 v[POINTS];
{% for first in range(0, tile.sums, tile.batch) %}
    {% if tile.gemms > 1 %}
    barrier();
    [[unroll]] for (int n = 0; n < {{ [tile.batch, tile.sums - first] | min }}; n++)
        staged[n * THREADS + self] = floatBitsToUint(sums[{{ first }} + n]);
    barrier();
    {% endif %}
    if (locate_sum({{ first }} + gemm, p) && gemm < BATCH) {
    {% if tile.gemms > 1 %}
        [[unroll]] for (int n = 0; n < POINTS * SPLITS; n++) {
            vec4 sum = uintBitsToFloat(staged[gemm * THREADS + n * WORKERS + worker]);
            v[n % POINTS] = n < POINTS ? sum : v[n % POINTS] + sum;
        }
    {% else %}
        v[0] = sums[{{ first }}];
    {% endif %}
        if (!deliver(p, v)) spoilt |= 1u << {{ loop.index0 }};
    }
{% endfor %}

    [[dont_unroll]] for (; spoilt != 0u; spoilt &= spoilt - 1u)
    [[dont_unroll]] for (int n = 0; n < WIDTH; n++) {
        locate_sum(findLSB(spoilt) * BATCH + gemm, p);
        if (go_right(p, n)) store(AT(p), finish(AT(p), plain_sum(p)));
    }
}
