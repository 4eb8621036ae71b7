{# The sum of one term for each set bit of the thread's number; see Ownership in compiler/fragments.py. #}
{% macro thread_sum(terms) %}0{% for term in terms %}{% if term %} + (thread() >> {{ loop.index0 }} & 1) * {{ term }}{% endif %}{% endfor %}{% endmacro %}
