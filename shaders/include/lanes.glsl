{# The sum of one term for each set bit of the lane's number; see Ownership in compiler/fragments.py. #}
{% macro lane_sum(terms) %}0{% for term in terms %}{% if term %} + (lane() >> {{ loop.index0 }} & 1) * {{ term }}{% endif %}{% endfor %}{% endmacro %}
