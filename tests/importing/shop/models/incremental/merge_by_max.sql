{{ config(unique_key='id') }}
select * from {{ source('raw', 'customers') }} where tier is not null {{ newer('updated_at') }}
