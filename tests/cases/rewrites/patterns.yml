same:
  ('axb' LIKE r'a\_b'): BOOL False
  note NOT LIKE CONCAT('a', '\\_%'): BOOL False
  note LIKE ANY ('z%', r'%\_b'): BOOL True
  note LIKE ALL ('a%', NULL): BOOL NULL
  note NOT LIKE ANY UNNEST(tags): BOOL True
  REGEXP_EXTRACT(note, r'\d'): STRING NULL
  REGEXP_EXTRACT(note, r'[(]?(?:a)_(\pL)'): STRING b
  REGEXP_EXTRACT(note, CONCAT('a', '(.)')): STRING _
  REGEXP_EXTRACT('a1b2c3', r'\d', 3, 2): STRING 3
  REGEXP_EXTRACT_ALL('a1b22', r'[a-z](\d+)'): ARRAY<STRING> [1, 22]
  ARRAY_LENGTH(REGEXP_EXTRACT_ALL('ab', 'x*')): INT64 2
  REGEXP_REPLACE('a1b2', r'(\d)', r'<\1>'): STRING a<1>b<2>
  REGEXP_CONTAINS(note, '(?i)A_'): BOOL True
  REGEXP_INSTR('ébcébc', 'é(b)', 2): INT64 5
  REGEXP_INSTR('abcabc', 'b', 1, 2, 1): INT64 6
  REGEXP_INSTR('aaa', '^a', 1, 2): INT64 0
refused:
  REGEXP_EXTRACT(note, '(a)(_)'): 2 capturing groups
  REGEXP_INSTR(note, 'x*'): an empty match
  REGEXP_INSTR(note, 'a(x)?'): this capturing group
