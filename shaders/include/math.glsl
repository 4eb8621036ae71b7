{#
The elementwise functions that GLSL lacks, leaves undefined for some arguments, or computes too roughly. Each works
on a quad. compiler/codegen/functions.py maps the IR's functions to them, and tests/compiler/test_functions.py holds
each against float64. The prelude includes this file only in a kernel that calls one.
#}

const float PI = 3.14159265359;
#define NOT_A_NUMBER vec4(uintBitsToFloat(0x7fc00000u))
#define INFINITY vec4(uintBitsToFloat(0x7f800000u))

bvec4 below(vec4 x, float limit) { return lessThan(x, vec4(limit)); }
vec4 times_sign_of(vec4 value, vec4 x) { return uintBitsToFloat(floatBitsToUint(value) ^ floatBitsToUint(x) & 0x80000000u); }
vec4 with_sign_of(vec4 magnitude, vec4 x) { return times_sign_of(abs(magnitude), x); }

// A normal number's magnitude is significand * 2^(exponent - 150).
uvec4 exponent_of(vec4 x) { return floatBitsToUint(x) >> 23 & 255u; }
uvec4 significand_of(vec4 x) { return floatBitsToUint(x) & 0x7fffffu | 0x800000u; }

vec4 round_away(vec4 x) { return trunc(x + with_sign_of(vec4(0.49999997), x)); }

// Vulkan's fma may round twice, so this one adds both rounding errors back. The product's error comes from
// splitting the factors into halves of 12 bits, which multiply exactly (Dekker). The sum's error comes from
// Knuth's two-sum.
vec4 upper_half(vec4 x) { return uintBitsToFloat(floatBitsToUint(x) & 0xfffff000u); }
vec4 fused_multiply_add(vec4 a, vec4 b, vec4 c) {
    precise vec4 a1 = upper_half(a), a2 = a - a1, b1 = upper_half(b), b2 = b - b1;
    precise vec4 product = a * b, sum = product + c, added = sum - product;
    precise vec4 product_error = a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2;
    precise vec4 sum_error = (product - (sum - added)) + (c - added);
    precise vec4 corrected = sum + (product_error + sum_error);
    // A tiny factor's lower half is subnormal, and may have been flushed.
    return choose(isinf(sum), sum, choose(below(min(abs(a), abs(b)), 1e-30), sum, corrected));
}

// For devices whose fma is known to round once.
vec4 native_fma(vec4 a, vec4 b, vec4 c) {
    precise vec4 result = fma(a, b, c);
    return result;
}

vec4 safe_expm1(vec4 x) {
    vec4 tail = 1.0 / 24.0 + x * (1.0 / 120.0 + x * (1.0 / 720.0 + x * (1.0 / 5040.0)));
    return choose(below(abs(x), 0.35), x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * tail))), exp(x) - 1.0);
}

// Between 1/2 and 2, Vulkan bounds only the absolute error of a logarithm. There, log(1 + x) is computed by
// the series of 2 atanh(s), with s = x / (2 + x).
bvec4 near_one(vec4 x) { return below(abs(x - 1.25), 0.75); }
vec4 log1p_series(vec4 x) {
    vec4 s = x / (2.0 + x), q = s * s;
    vec4 tail = 1.0 / 7.0 + q * (1.0 / 9.0 + q * (1.0 / 11.0 + q * (1.0 / 13.0)));
    return 2.0 * s * (1.0 + q * (1.0 / 3.0 + q * (0.2 + q * tail)));
}
vec4 safe_log(vec4 x) { return choose(near_one(x), log1p_series(x - 1.0), log(x)); }
vec4 safe_log1p(vec4 x) { return choose(near_one(1.0 + x), log1p_series(x), log(1.0 + x)); }

// Vulkan's sine may be off by 2^-11, and by any amount outside [-pi, pi]. So an angle is first reduced to a
// number of quarter turns, of which only the last two bits matter, and a remainder within pi / 4 of zero.
struct Angle { ivec4 quarters; vec4 rest; };

// Cody and Waite's reduction: pi / 2 is subtracted in pieces of 11 bits. Their products with a count of
// quarter turns of up to 13 bits are exact.
const float LARGE_ANGLE = 8192.0;
Angle split_small_angle(vec4 a) {
    vec4 n = roundEven(a * (2.0 / PI));
    precise vec4 rest = a - n * 1.5703125 - n * 4.837512969970703e-4 - n * 7.549533620476723e-8 - n * 2.563344068e-12;
    return Angle(ivec4(n), rest);
}

// 2 / pi in binary, with one word before the point.
const uint TWO_OVER_PI[8] = {0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu};
uvec4 words_of_two_over_pi(uvec4 n) { return uvec4(TWO_OVER_PI[n.x], TWO_OVER_PI[n.y], TWO_OVER_PI[n.z], TWO_OVER_PI[n.w]); }
uvec4 joined(uvec4 high, uvec4 low, uvec4 shift) { return high << shift | low >> 1 >> 31u - shift; }

// Payne and Hanek's reduction: the significand is multiplied by just 96 bits of 2 / pi, as the bits before
// them only add whole turns. Of the product's upper 64 bits, 2 count quarter turns and 62 are their fraction.
Angle split_large_angle(vec4 a) {
    uvec4 first = max(exponent_of(a), 120u) - 120u, n = first >> 5, shift = first & 31u;
    uvec4 w0 = words_of_two_over_pi(n), w1 = words_of_two_over_pi(n + 1u);
    uvec4 w2 = words_of_two_over_pi(n + 2u), w3 = words_of_two_over_pi(n + 3u);
    uvec4 m = significand_of(a), high, low, lowest, unused, carry;
    umulExtended(m, joined(w1, w2, shift), high, low);
    umulExtended(m, joined(w2, w3, shift), lowest, unused);
    low = uaddCarry(low, lowest, carry);
    high += m * joined(w0, w1, shift) + carry;
    // Read as signed, the fraction counts from the nearest quarter.
    precise vec4 fraction = vec4(ivec4(high << 2 | low >> 30)) + vec4(low << 2) * exp2(-32.0);
    vec4 rest = choose(equal(exponent_of(a), uvec4(255)), NOT_A_NUMBER, fraction * (0.5 * PI * exp2(-32.0)));
    return Angle(ivec4(high + (1u << 29) >> 30), rest);
}

Angle split_angle(vec4 a) {
    Angle angle = split_small_angle(a);
    bvec4 large = greaterThan(a, vec4(LARGE_ANGLE));
    [[dont_flatten]] if (any(large)) {
        Angle other = split_large_angle(a);
        angle = Angle(choose(large, other.quarters, angle.quarters), choose(large, other.rest, angle.rest));
    }
    return angle;
}

vec4 sine_of(Angle angle) {
    vec4 q = angle.rest * angle.rest;
    vec4 sine = angle.rest * (1.0 - q * (1.0 / 6.0 - q * (1.0 / 120.0 - q * (1.0 / 5040.0 - q * (1.0 / 362880.0)))));
    vec4 cosine = 1.0 - q * (0.5 - q * (1.0 / 24.0 - q * (1.0 / 720.0 - q * (1.0 / 40320.0))));
    return choose(bvec4(angle.quarters & 1), cosine, sine) * vec4(1 - (angle.quarters & 2));
}
vec4 cosine_of(Angle angle) { return sine_of(Angle(angle.quarters + 1, angle.rest)); }

vec4 safe_sin(vec4 x) { return times_sign_of(sine_of(split_angle(abs(x))), x); }
vec4 safe_cos(vec4 x) { return cosine_of(split_angle(abs(x))); }
vec4 safe_tan(vec4 x) {
    Angle angle = split_angle(abs(x));
    return times_sign_of(sine_of(angle) / cosine_of(angle), x);
}

// exp(x) / 2, which is still finite for some x at which exp(x) overflows.
vec4 half_exp(vec4 x) { return exp(x - 1.0) * (0.5 * exp(1.0)); }
vec4 safe_sinh(vec4 x) {
    vec4 a = abs(x);
    return with_sign_of(choose(below(a, 80.0), 0.5 * (safe_expm1(a) - safe_expm1(-a)), half_exp(a)), x);
}
vec4 safe_cosh(vec4 x) { return choose(below(abs(x), 80.0), 0.5 * (exp(x) + exp(-x)), half_exp(abs(x))); }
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

// erf and erfc are computed as in ir/functions.py.
vec4 erfc_of_magnitude(vec4 x) {
    vec4 t = 1.0 / (1.0 + 0.5 * abs(x));
    vec4 tail = 0.27886807 + t * (-1.13520398 + t * (1.48851587 + t * (-0.82215223 + t * 0.17087277)));
    vec4 fit = -1.26551223 + t * (1.00002368 + t * (0.37409196 + t * (0.09678418 + t * (-0.18628806 + t * tail))));
    return t * exp(fit - x * x);
}
vec4 erfc(vec4 x) {
    vec4 tail = erfc_of_magnitude(x);
    return choose(below(x, 0.0), 2.0 - tail, tail);
}
vec4 erf(vec4 x) {
    vec4 q = x * x;
    vec4 series = 2.0 / sqrt(PI) * x * (1.0 - q * (1.0 / 3.0 - q * (0.1 - q * (1.0 / 42.0))));
    return choose(below(q, 1.0 / 16.0), series, with_sign_of(1.0 - erfc_of_magnitude(x), x));
}

vec4 safe_pow(vec4 x, vec4 y) {
    vec4 a = abs(x);
    vec4 power = exp2(y * choose(near_one(a), log1p_series(a - 1.0) * (1.0 / log(2.0)), log2(a)));
    power = choose(equal(a, vec4(0)), choose(below(y, 0.0), INFINITY, vec4(0)), power);
    power = choose(equal(a, vec4(1)), a, power);
    vec4 value = choose(equal(fract(y * 0.5), vec4(0.5)), with_sign_of(power, x), power);  // y is odd
    vec4 of_negative = choose(equal(y, floor(y)), value, choose(isinf(x), value, NOT_A_NUMBER));
    return choose(equal(y, vec4(0)), vec4(1), choose(below(x, 0.0), of_negative, value));
}

// Vulkan's arc tangent may be off by 4096 units in the last place. For t in [0, 1], halving the angle
// twice makes Taylor's series short.
vec4 arc_tangent(vec4 t) {
    [[unroll]] for (int n = 0; n < 2; n++) t /= 1.0 + sqrt(1.0 + t * t);
    vec4 q = t * t;
    return 4.0 * t * (1.0 - q * (1.0 / 3.0 - q * (0.2 - q * (1.0 / 7.0 - q / 9.0))));
}

vec4 safe_atan2(vec4 y, vec4 x) {
    vec4 smaller = min(abs(x), abs(y)), larger = max(abs(x), abs(y));
    // Vulkan's division is exact enough only for divisors up to 2^126.
    vec4 scale = choose(below(larger, 1e30), vec4(1), vec4(0.25));
    precise vec4 ratio = choose(equal(smaller, larger), sign(larger), (smaller * scale) / (larger * scale));
    vec4 angle = arc_tangent(ratio);
    angle = choose(greaterThan(abs(y), abs(x)), 0.5 * PI - angle, angle);
    return with_sign_of(choose(lessThan(floatBitsToInt(x), ivec4(0)), PI - angle, angle), y);
}
vec4 safe_atan(vec4 x) { return safe_atan2(x, vec4(1)); }
vec4 within_one(vec4 x, vec4 value) { return choose(lessThanEqual(abs(x), vec4(1)), value, NOT_A_NUMBER); }
vec4 safe_asin(vec4 x) { return within_one(x, safe_atan2(x, sqrt((1.0 - x) * (1.0 + x)))); }
vec4 safe_acos(vec4 x) { return within_one(x, safe_atan2(sqrt((1.0 - x) * (1.0 + x)), x)); }

// Returns a number within about m / 2 of zero that equals a * b modulo m, for m < 2^24 and |a * b / m| <
// 2^24. The integer products wrap around, but their difference is right. The float quotient may be off by a
// few, which the second line corrects.
ivec4 product_modulo(ivec4 a, ivec4 b, ivec4 m) {
    ivec4 rest = a * b - ivec4(vec4(a) * vec4(b) / vec4(m)) * m;
    return rest - ivec4(roundEven(vec4(rest) / vec4(m))) * m;
}

// The remainder is computed exactly, in integers: x's significand times 2^gap, modulo y's significand. No
// loop is left at run time, since lavapipe limits the total iterations of all the loops in a kernel.
vec4 fmod(vec4 x, vec4 y) {
    ivec4 m = ivec4(significand_of(y)), gap = max(ivec4(exponent_of(x)) - ivec4(exponent_of(y)), 0);
    ivec4 rest = product_modulo(ivec4(significand_of(x)), ivec4(1) << (gap & 15), m);
    [[dont_flatten]] if (any(greaterThan(gap, ivec4(15)))) {
        ivec4 power = ivec4(1) << (gap >> 4);
        [[unroll]] for (int n = 0; n < 4; n++) power = product_modulo(power, power, m);
        rest = product_modulo(rest, power, m);
    }
    rest = choose(lessThan(rest, ivec4(0)), rest + m, rest);
    precise vec4 remainder = vec4(rest) * exp2(-23.0) * uintBitsToFloat(exponent_of(y) << 23);
    remainder = choose(lessThan(abs(x), abs(y)), x, with_sign_of(remainder, x));
    remainder = choose(equal(exponent_of(x), uvec4(255)), NOT_A_NUMBER, remainder);
    return choose(greaterThan(abs(y), vec4(0)), remainder, NOT_A_NUMBER);
}
