same:
  SUBSTR(note, 0, 2): STRING a_
  SUBSTR(note, -9, 2): STRING a_
  SUBSTR(note, -2): STRING _b
  SUBSTR(note, qty - 3, qty): STRING a_b
  SUBSTR(note, NULL): STRING NULL
  TO_HEX(SUBSTR(MD5('a'), 1, 2)): STRING 0cc1
  LPAD(note, qty + 2, '0'): STRING 00a_b
  RPAD(note, 4) || '|': STRING a_b |
  TRIM('\t\u3000a b\n'): STRING a b
  LENGTH(LTRIM('\n a\n')): INT64 2
  CONCAT(qty / 1, '/', price, '/', day, '/', TRUE): STRING 3/12.5/2025-03-16/true
  CONCAT(note, NULL): STRING NULL
  LENGTH(CAST('茶' AS BYTES)): INT64 3
  INSTR('banana', 'ana', 1, 2): INT64 4
  INSTR('banana', 'a', -2): INT64 4
  INSTR(note, 'z', qty): INT64 0
  UPPER('straße'): STRING STRASSE
  REVERSE('東京'): STRING 京東
  ARRAY_LENGTH(SPLIT('', '')): INT64 1
  SPLIT(note, NULL) IS NULL: BOOL True
  UNICODE(''): INT64 0
  CODE_POINTS_TO_STRING(TO_CODE_POINTS('茶a')): STRING 茶a
  CAST(FROM_BASE64('YWI') AS STRING): STRING ab
  SAFE_CONVERT_BYTES_TO_STRING(b'a?\xff') = 'a?\ufffd': BOOL True
  EDIT_DISTANCE('東京都', '京都'): INT64 1
  EDIT_DISTANCE('abcd', note, max_distance => 2): INT64 2
  UPPER('ﬁß'): STRING FISS
  LOWER('ΟΔΟΣ ΣΑ'): STRING οδος σα
fails:
  SUBSTR(note, 1, -1): negative length
  LEFT(note, -qty): negative length
