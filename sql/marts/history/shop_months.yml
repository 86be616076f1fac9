description: One row for each shop and month
owner: finance
mode: partition
partition_by: month
partition_grain: month
