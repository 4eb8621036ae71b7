{% extends "include/window.glsl" %}
{% block combine %}
T tap_factor(int p[RANK], int tap, int k) { return T(1); }
{% if kind == "max" %}
#define NOTHING T({{ "LOWEST" if T == "vec4" else -128 }})
T add_tap(T total, T value, T factor) { return max(total, value); }
T complete(T total) { return total; }
{% else %}
#define NOTHING T(0)
T add_tap(T total, T value, T factor) { return total + value; }
T complete(T total) { return total * scale; }
{% endif %}
{% endblock %}
