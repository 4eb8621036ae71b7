// Functions that GLSL lacks, leaves undefined for some arguments, or computes too roughly.

const float PI = 3.14159265359;
#define NOT_A_NUMBER vec4(uintBitsToFloat(0x7fc00000u))
#define INFINITY vec4(uintBitsToFloat(0x7f800000u))

bvec4 below(vec4 x, float limit) { return lessThan(x, vec4(limit)); }
vec4 with_sign_of(vec4 magnitude, vec4 x) {
    return uintBitsToFloat(floatBitsToUint(abs(magnitude)) | floatBitsToUint(x) & 0x80000000u);
}

vec4 round_away(vec4 x) { return trunc(x + with_sign_of(vec4(0.49999997), x)); }

// Vulkan's fma may round twice. Halves of 12 bits multiply exactly, which gives the product's rounding
// error (Dekker); that of the sum follows from differences (Knuth).
vec4 upper_half(vec4 x) { return uintBitsToFloat(floatBitsToUint(x) & 0xfffff000u); }
vec4 fused_multiply_add(vec4 a, vec4 b, vec4 c) {
    precise vec4 a1 = upper_half(a), a2 = a - a1, b1 = upper_half(b), b2 = b - b1;
    precise vec4 product = a * b, sum = product + c, added = sum - product;
    precise vec4 product_error = a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2;
    precise vec4 sum_error = (product - (sum - added)) + (c - added);
    precise vec4 corrected = sum + (product_error + sum_error);
    return choose(isinf(sum), sum, corrected);
}

vec4 safe_expm1(vec4 x) {
    vec4 series = x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x / 120.0))));
    return choose(below(abs(x), 0.125), series, exp(x) - 1.0);
}

vec4 safe_log1p(vec4 x) {
    vec4 s = x / (2.0 + x), q = s * s;
    return choose(below(abs(x), 0.25), 2.0 * s * (1.0 + q * (1.0 / 3.0 + q * (0.2 + q / 7.0))), log(1.0 + x));
}

// Vulkan's sine may be off by 2^-11, and by anything outside [-pi, pi]. This is sin(x + quarters * pi / 2).
vec4 shifted_sine(vec4 x, int quarters) {
    vec4 turns = roundEven(x * (2.0 / PI));
    precise vec4 r = x - turns * 1.5703125 - turns * 4.837512969970703e-4 - turns * 7.549789954891882e-8;
    vec4 q = r * r;
    vec4 sine = r * (1.0 - q / 6.0 * (1.0 - q / 20.0 * (1.0 - q / 42.0 * (1.0 - q / 72.0))));
    vec4 cosine = 1.0 - q / 2.0 * (1.0 - q / 12.0 * (1.0 - q / 30.0 * (1.0 - q / 56.0)));
    ivec4 quadrant = ivec4(turns) + quarters;
    return choose(bvec4(quadrant & 1), cosine, sine) * vec4(1 - (quadrant & 2));
}
vec4 safe_sin(vec4 x) { return shifted_sine(x, 0); }
vec4 safe_cos(vec4 x) { return shifted_sine(x, 1); }
vec4 safe_tan(vec4 x) { return safe_sin(x) / safe_cos(x); }

vec4 safe_sinh(vec4 x) { return 0.5 * (safe_expm1(x) - safe_expm1(-x)); }
vec4 safe_cosh(vec4 x) { return 0.5 * (exp(x) + exp(-x)); }
vec4 safe_tanh(vec4 x) {
    vec4 e = safe_expm1(-2.0 * abs(x));
    return with_sign_of(e / (e + 2.0), x);
}
vec4 safe_asinh(vec4 x) {
    vec4 a = abs(x);
    vec4 moderate = safe_log1p(a + a * a / (1.0 + sqrt(1.0 + a * a)));
    return with_sign_of(choose(below(a, 1e9), moderate, log(a) + log(2.0)), x);
}
vec4 safe_acosh(vec4 x) {
    vec4 value = choose(below(x, 1e9), safe_log1p(x - 1.0 + sqrt((x - 1.0) * (x + 1.0))), log(x) + log(2.0));
    return choose(below(x, 1.0), NOT_A_NUMBER, value);
}
vec4 safe_atanh(vec4 x) { return 0.5 * (safe_log1p(x) - safe_log1p(-x)); }

// Abramowitz and Stegun, formula 7.1.26: the absolute error is below 1.5e-7.
vec4 erfc_of_magnitude(vec4 x) {
    vec4 t = 1.0 / (1.0 + 0.3275911 * abs(x));
    vec4 p = 0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)));
    return t * p * exp(-x * x);
}
vec4 erf(vec4 x) { return with_sign_of(1.0 - erfc_of_magnitude(x), x); }
vec4 erfc(vec4 x) {
    vec4 tail = erfc_of_magnitude(x);
    return choose(below(x, 0.0), 2.0 - tail, tail);
}

vec4 safe_pow(vec4 x, vec4 y) {
    vec4 at_zero = choose(below(y, 0.0), INFINITY, vec4(0));
    vec4 magnitude = choose(equal(x, vec4(0)), at_zero, pow(abs(x), y));
    vec4 signed_power = choose(equal(fract(y * 0.5), vec4(0.5)), -magnitude, magnitude);
    vec4 value = choose(below(x, 0.0), choose(equal(y, floor(y)), signed_power, NOT_A_NUMBER), magnitude);
    return choose(equal(y, vec4(0)), vec4(1), value);
}

// Vulkan's arc tangent may be off by 4096 units in the last place. For t in [0, 1], halving the angle
// twice makes Taylor's series short.
vec4 arc_tangent(vec4 t) {
    [[unroll]] for (int n = 0; n < 2; n++) t /= 1.0 + sqrt(1.0 + t * t);
    vec4 q = t * t;
    return 4.0 * t * (1.0 - q * (1.0 / 3.0 - q * (0.2 - q * (1.0 / 7.0 - q / 9.0))));
}

vec4 safe_atan2(vec4 y, vec4 x) {
    vec4 larger = max(abs(x), abs(y));
    vec4 angle = choose(equal(larger, vec4(0)), vec4(0), arc_tangent(min(abs(x), abs(y)) / larger));
    angle = choose(greaterThan(abs(y), abs(x)), 0.5 * PI - angle, angle);
    return with_sign_of(choose(lessThan(floatBitsToInt(x), ivec4(0)), PI - angle, angle), y);
}
vec4 safe_atan(vec4 x) { return safe_atan2(x, vec4(1)); }
vec4 within_one(vec4 x, vec4 value) { return choose(lessThanEqual(abs(x), vec4(1)), value, NOT_A_NUMBER); }
vec4 safe_asin(vec4 x) { return within_one(x, safe_atan2(x, sqrt((1.0 - x) * (1.0 + x)))); }
vec4 safe_acos(vec4 x) { return within_one(x, safe_atan2(sqrt((1.0 - x) * (1.0 + x)), x)); }

// Division may be a little off, so the quotient is corrected by the remainder that it leaves.
vec4 fmod(vec4 x, vec4 y) {
    vec4 a = abs(x), b = abs(y);
    vec4 remainder = fma(-floor(a / b), b, a);
    remainder = choose(below(remainder, 0.0), remainder + b, remainder);
    remainder = choose(greaterThanEqual(remainder, b), remainder - b, remainder);
    return with_sign_of(choose(lessThan(a, b), a, remainder), x);
}
