-- Each file in sql/ is one SELECT. This one builds the table marts.example: replace it with your own.
SELECT @run_date AS day, 'Hello' AS greeting
