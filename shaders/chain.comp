{# The stages of a chain come before this, each with a kernel of its own; see kernels/chains/launch.py. #}
void kernel() {
    if (workgroup() >= workgroups) return;
{% for number in range(stages) %}
    stage{{ number }}_kernel();
    {% if not loop.last %}
    barrier();
    {% endif %}
{% endfor %}
}
