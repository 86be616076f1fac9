select 1 from {{ ref('totals') }}, {{ ref('kinds') }} as k where k.kind = 'sale' and total > 100000
