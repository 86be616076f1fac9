{{ config(event_time='happened_at') }}

-- One row for each event.
select
    id,
    {# The loader's day is in UTC. #}
    day,


    happened_at, kind, n
from {{ source('raw', 'events') }}
