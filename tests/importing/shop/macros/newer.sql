{% macro newer(column) %}
{% if is_incremental() %} and {{ column }} > (select max({{ column }}) from {{ this }}) {% endif %}
{% endmacro %}

{% macro days_ago(days) %}date_sub(current_date(), interval {{ days }} day){% endmacro %}
