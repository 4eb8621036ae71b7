{#
An RNN, GRU or LSTM over a whole sequence, in one workgroup. See Recurrent in ir/recurrent.py for the operands.

The time of a step is latency, so a step has as few barriers and loads as can be:

  multiply   The hidden state times the weights gives GATES * WIDTH sums. An invocation takes one quad of them
             over one of SPLITS runs of the state, and leaves its part in shared memory.
  update     An invocation for each unit adds up the parts of that unit's gates, and computes its new state.
  project    Only where an LSTM projects its output: the same two phases again, with the projection's matrix.

  WIDTH      the units of the state, a multiple of 4
  RUN        the quads of the state in one split
  HELD       so many of those have their weights in registers for the whole sequence; the rest are loaded each step
#}
#define WIDTH {{ width }}
#define GATES {{ gates }}
#define SPLITS {{ share.splits }}
#define RUN {{ share.run }}
#define HELD {{ share.held }}
#define QUADS (WIDTH / 4)
#define JOBS (SPLITS * GATES * QUADS)
#define UNITS ((WIDTH + THREADS - 1) / THREADS) // of one invocation

shared vec4 parts[JOBS];
shared float hidden[WIDTH]{{ ", cell[WIDTH]" if op.states == 2 }};
vec4 held[max(4 * HELD, 1)];

int self() { return int(gl_LocalInvocationID.x); }
int unit_of(int n) { return min(n * THREADS + self(), WIDTH - 1); }
vec4 quad_of_hidden(int q) { return vec4(hidden[4 * q], hidden[4 * q + 1], hidden[4 * q + 2], hidden[4 * q + 3]); }
float sigmoid(float x) { return 1.0 / (1.0 + exp(min(-x, 88.0))); }
float own_tanh(float x) { return safe_tanh(vec4(x)).x; }

// A job's number counts quads of units first, then gates, then splits.
int first_quad(int job) { return divide(job, GATES * QUADS) * RUN; }
vec4 weights_of(int job, int k) {
    return vec4(weight(0, min(k, WIDTH - 1), modulo(divide(job, QUADS), GATES), 4 * modulo(job, QUADS)));
}

vec4 operand(int q, float scale) {
    vec4 h = SPLITS * RUN == QUADS || q < QUADS ? quad_of_hidden(min(q, QUADS - 1)) : vec4(0);
    return {{ "round_away(h * scale)" if quantized else "h" }};
}

void multiply(float scale) {
    for (int job = self(); job < JOBS; job += THREADS) {
        vec4 sum = vec4(unseen_zero());
        [[unroll]] for (int q = 0; q < HELD; q++) {
            vec4 h = operand(first_quad(job) + q, scale);
            [[unroll]] for (int n = 0; n < 4; n++) sum = fma(vec4(h[n]), held[4 * q + n], sum);
        }
        for (int q = HELD; q < RUN; q += 2) {
            vec4 loaded[8];
            [[unroll]] for (int n = 0; n < 8; n++) loaded[n] = weights_of(job, 4 * (first_quad(job) + q) + n);
            [[unroll]] for (int more = 0; more < 2; more++) {
                vec4 h = q + more < RUN ? operand(first_quad(job) + q + more, scale) : vec4(0);
                [[unroll]] for (int n = 0; n < 4; n++) sum = fma(vec4(h[n]), loaded[4 * more + n], sum);
            }
        }
        parts[job] = sum;
    }
}

float total(int gate, int unit) {
    float sum = 0;
    [[unroll]] for (int split = 0; split < SPLITS; split++) sum += parts[(split * GATES + gate) * QUADS + (unit >> 2)][unit & 3];
    return sum;
}

// `driven` is the input's term in each gate, and `shares` is the hidden state's.
void update(int unit, float driven[GATES], float shares[GATES]) {
#define GATE(g) (driven[g] + shares[g])
{% if op.cell == "rnn" %}
    hidden[unit] = own_tanh(GATE(0));
{% elif op.cell == "gru" %}
    float proposal = own_tanh(fma(sigmoid(GATE(0)), shares[2], driven[2]));
    hidden[unit] = fma(sigmoid(GATE(1)), hidden[unit] - proposal, proposal);
{% else %}
    float kept = fma(sigmoid(GATE(1)), cell[unit], sigmoid(GATE(0)) * own_tanh(GATE(3)));
    cell[unit] = kept;
    hidden[unit] = sigmoid(GATE(2)) * own_tanh(kept);
{% endif %}
}

{% if op.projected %}
void project() {
    for (int job = self(); job < SPLITS * QUADS; job += THREADS) {
        int split = divide(job, QUADS), quad = modulo(job, QUADS);
        vec4 sum = vec4(unseen_zero());
        for (int q = split * RUN; q < min(split * RUN + RUN, QUADS); q++)
        [[unroll]] for (int n = 0; n < 4; n++)
            sum = fma(vec4(hidden[4 * q + n]), table(0, 2 * GATES + 4 * q + n, 0, 4 * quad), sum);
        parts[split * GATES * QUADS + quad] = sum;
    }
    barrier();
    for (int unit = self(); unit < WIDTH; unit += THREADS) hidden[unit] = total(0, unit);
    barrier();
}
{% endif %}

void kernel() {
    if (workgroup() >= workgroups) return;
    int item = first_item + workgroup();
    [[unroll]] for (int k = 0; k < 4 * HELD; k++) held[k] = weights_of(min(self(), JOBS - 1), 4 * first_quad(min(self(), JOBS - 1)) + k);
    float factors[UNITS][GATES], terms[UNITS][GATES];
    [[unroll]] for (int n = 0; n < UNITS; n++) {
        [[unroll]] for (int g = 0; g < GATES; g++) {
            factors[n][g] = table_value(0, g, 0, unit_of(n)).x;
            terms[n][g] = table_value(0, GATES + g, 0, unit_of(n)).x;
        }
        if (n * THREADS + self() >= WIDTH) continue;
        hidden[unit_of(n)] = drive(item, 0, 0, unit_of(n)).x;
        {{ "cell[unit_of(n)] = drive(item, 0, 1, unit_of(n)).x;" if op.states == 2 }}
    }
    barrier();

    for (int step = 0; step < steps; step++) {
        // These loads are under way during the product.
        float driven[UNITS][GATES];
        [[unroll]] for (int n = 0; n < UNITS; n++)
        [[unroll]] for (int g = 0; g < GATES; g++) driven[n][g] = drive(item, step + 1, g, unit_of(n)).x;
        float scale = 1.0;
{% if quantized %}
        vec4 sizes = vec4(0);
        for (int q = 0; q < QUADS; q++) sizes = max(sizes, abs(quad_of_hidden(q)));
        float largest = max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
        if (largest > 0.0) scale = 127.0 / largest;
{% endif %}
        multiply(scale);
        barrier();
        [[unroll]] for (int n = 0; n < UNITS; n++) if (n * THREADS + self() < WIDTH) {
            float shares[GATES];
            [[unroll]] for (int g = 0; g < GATES; g++) shares[g] = fma(total(g, unit_of(n)) / scale, factors[n][g], terms[n][g]);
            update(unit_of(n), driven[n], shares);
        }
        barrier();
        {{ "project();" if op.projected }}
        // The last invocations store the state, as they have the least else to do.
        for (int q = THREADS - 1 - self(); q < QUADS; q += THREADS) {
            store(item, step, 0, 4 * q, finish(item, step, 0, 4 * q, quad_of_hidden(q)));
{% if op.states == 2 %}
            vec4 kept = vec4(cell[4 * q], cell[4 * q + 1], cell[4 * q + 2], cell[4 * q + 3]);
            store(item, step, 1, 4 * q, finish(item, step, 1, 4 * q, kept));
{% endif %}
        }
    }
}
