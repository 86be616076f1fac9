same:
  1 << 63: INT64 -9223372036854775808
  -8 >> 60: INT64 15
  BIT_COUNT(-1): INT64 64
  1 << 64: INT64 0
  1 | 2 & 4: INT64 1
  (1 | 2) & 6: INT64 2
  7 & 1 << qty - 1 ^ 1: INT64 5
  TO_HEX(b'\x0f\xf0' & b'\x3c\x3c' | b'\x01\x00' ^ b'\x00\x01'): STRING 0d31
  TO_HEX(~b'\x01\x02' << 9): STRING fa00
  TO_HEX(b'\x81\x02' >> qty): STRING 1020
  BIT_COUNT(b'\xff\x01') + BIT_COUNT(~b''): INT64 9
fails:
  1 << -qty: negative
  b'a' & b'ab': BYTES of one length
