{# What contract.glsl and a chain's product share: a worker's tile, its fragments, and the loads of its inputs. #}
{% include "include/operands.glsl" %}

#define M_FRAGMENTS {{ m_fragments }}
#define N_FRAGMENTS {{ n_fragments }}
#define FRAGMENT_K {{ fragments.k }}
#define SLOTS {{ fragments.inputs.pixel_offsets | length }} // an invocation's pixels in one fragment
#define INPUT_QUADS {{ fragments.inputs.quads }} // and its quads of input channels, for each slot
#define SUM_QUADS {{ fragments.sums.quads }}
#define FRAGMENT_QUADS (SLOTS * SUM_QUADS)
#define QUAD_OF_SUMS(n) sum_quad(sums[n / FRAGMENT_QUADS], n % FRAGMENT_QUADS) // counted through all fragments
const int SLOT_OFFSETS[SLOTS] = { {{ fragments.inputs.pixel_offsets | join(", ") }} };

struct Inputs { QUAD quads[SLOTS * INPUT_QUADS]; };
{# Defines worker, thread, Operand, operand(Inputs), Sums, NO_SUMS, multiply_add(Operand, Weights, Sums) and sum_quad. #}
{% include "include/fragments_matrix.glsl" if fragments.matrix else "include/fragments_plain.glsl" %}

// Where the invocation's pixel of a slot, and its quads of inputs and of sums, lie within a fragment.
int pixel_in_fragment(int slot) { return {{ thread_sum(fragments.inputs.pixel_terms) }} + SLOT_OFFSETS[slot]; }
int k_in_fragment(int quad) { return {{ thread_sum(fragments.inputs.channel_terms) }} + quad * 4; }
int n_in_fragment(int quad) { return {{ thread_sum(fragments.sums.channel_terms) }} + quad * 4; }

int pixel_at[M_FRAGMENTS * SLOTS][RANK];

// A place along K. One that is not real only pads K, and counts as zero.
struct Term { int tap, channel; bool real; };

Term term_in_block(int block, int tap, int quad) {
    int channel = block * FRAGMENT_K + k_in_fragment(quad);
    return Term(tap, channel, input_channels % FRAGMENT_K == 0 || channel < input_channels);
}

// For steps that several taps share, each with `depth` channels from `first` on.
Term term_in_shared_step(int step, int quad, int first, int depth) {
    int k = step * FRAGMENT_K + k_in_fragment(quad);
    int tap = divide(k, depth), channel = first + modulo(FRAGMENT_K % depth == 0 ? k_in_fragment(quad) : k, depth);
    return Term(tap, channel, tap < TAPS && channel < input_channels);
}

// The inputs that a pixel meets at a term, `row` rows down its window.
QUAD load_quad(int p[RANK], Term term, int row) {
    p[{{ axis }}] = term.real ? term.channel : 0;
    bool inside = to_input(p, term.tap, row) && term.real;
    QUAD x = real_channels(load(AT(p)), term.channel);
    return inside ? x : QUAD(0);
}

Weights own_weights(int n_fragment, int step) {
    return load_weights(pixel_at[0], n_fragment, step, thread() * {{ fragments.owned_weights }});
}
