select id, tier from {{ ref('by_timestamp') }} where dbt_valid_to is null
