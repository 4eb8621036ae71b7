{#
The means of `quads` quads of maps, each of `terms` pixels in rows of `width`. See compiler/kernels/map_mean.py.

`splits` invocations take a quad's pixels by turns, and leave their sums in `exchanged`. One invocation then adds
those in order. As a stage of a chain (`walk.tiled`), a workgroup does so for all the quads of its tile, with the
same bits.
#}
{% import "include/space.glsl" as space %}
{{ space.positions(walk.rank) }}
{{ space.locator("locate", walk) }}
#define ROUND 8 // loads in flight together

vec4 share(int p[RANK], int split) {
    vec4 sum = vec4(0);
    for (int first = 0; first < terms; first += ROUND * splits) {
        [[unroll]] for (int n = 0; n < ROUND; n++) {
            int term = first + n * splits + split, pixel = min(term, terms - 1);
            p[2] = divide(pixel, width);
            p[3] = modulo(pixel, width);
            sum += choose(bvec4(term < terms), load(AT(p)), vec4(0));
        }
    }
    return sum;
}

{% if not walk.tiled %}
shared ivec4 exchanged[THREADS];
{% endif %}

// Adds up the splits' sums, which lie `distance` apart, and stores the mean.
void complete(int p[RANK], int first, int distance) {
    vec4 total = intBitsToFloat(exchanged[first]);
    for (int split = 1; split < splits; split++) total += intBitsToFloat(exchanged[first + split * distance]);
    precise vec4 mean = total * (float(area) / unseen(pixels));
    store(AT(p), finish(AT(p), mean));
}

void kernel() {
    int self = int(gl_LocalInvocationID.x), p[RANK] = ORIGIN;
{% if walk.tiled %}
    [[dont_unroll]] for (int n = self; n < quads * splits; n += THREADS) {
        int quad = divide(n, run * splits) * run + modulo(n, run), split = modulo(divide(n, run), splits);
        locate(quad, p);
        if (IN_TILE(p)) exchanged[split * quads + quad] = floatBitsToInt(share(p, split));
    }
    barrier();
    [[dont_unroll]] for (int quad = self; quad < quads; quad += THREADS) {
        locate(quad, p);
        if (IN_TILE(p)) complete(p, quad, quads);
    }
{% else %}
    int abreast = divide(THREADS, splits), quad = workgroup() * abreast + modulo(self, abreast);
    locate(min(quad, quads - 1), p);
    exchanged[self] = floatBitsToInt(share(p, divide(self, abreast)));
    barrier();
    if (self < abreast && quad < quads) complete(p, self, abreast);
{% endif %}
}
