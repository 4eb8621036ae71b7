{# The sum of one term for each set bit of the thread's number; see Ownership in compiler/fragments.py.
   Bits whose terms double from one to the next are taken together, which a compiler would not find. #}
{% macro thread_sum(terms) %}0{% for term in terms %}{% if term and term != 2 * loop.previtem | default(0) %}
    {%- set run = namespace(bits=1) %}
    {%- for later in terms[loop.index:] %}
        {%- if run.bits == loop.index and later == term * 2 ** run.bits %}{% set run.bits = run.bits + 1 %}{% endif %}
    {%- endfor %} + (thread() >> {{ loop.index0 }} & {{ 2 ** run.bits - 1 }}) * {{ term }}{% endif %}{% endfor %}{% endmacro %}
