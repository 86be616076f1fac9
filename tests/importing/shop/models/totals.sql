with kinds as (select * from {{ ref('kinds') }})

select kind, code, label, sum(n * weight) as total
from {{ ref('sales') }} join kinds using (kind)
group by kind, code, label
