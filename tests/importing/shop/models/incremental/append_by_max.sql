select id, n from {{ ref('sales') }} where n between 0 and 90 {{ newer('id') }}
