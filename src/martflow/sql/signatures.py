"""What BigQuery's functions return, where sqlglot's own table does not say or says otherwise."""

from sqlglot import exp

from martflow.sql import types as t

Kind = type[exp.Expr]


def _all(kind: t.Type, *nodes: Kind) -> dict[Kind, t.Type]:
    return dict.fromkeys(nodes, kind)


FIXED = {
    **_all(t.NULL, exp.Null),
    **_all(t.INTERVAL, exp.Interval, exp.MakeInterval),
    **_all(t.INT64, exp.Count, exp.CountIf, exp.HexString, exp.Int64, exp.DayOfWeek, exp.ArraySize),
    **_all(t.INT64, exp.DateDiff, exp.DatetimeDiff, exp.TimestampDiff, exp.TimeDiff),
    **_all(t.STRING, exp.String, exp.TimeToStr, exp.MD5, exp.Typeof),
    **_all(t.BOOL, exp.Boolean, exp.Exists, exp.RegexpLike),
    **_all(t.DATE, exp.Date, exp.TsOrDsToDate, exp.StrToDate, exp.LastDay),
    **_all(t.DATETIME, exp.Datetime, exp.TsOrDsToDatetime, exp.CurrentDatetime, exp.TimestampFromParts),
    **_all(t.TIMESTAMP, exp.Timestamp, exp.TsOrDsToTimestamp, exp.StrToTime, exp.UnixToTime, exp.CurrentTimestamp),
    **_all(t.TIME, exp.Time, exp.TimeAdd, exp.TimeSub, exp.TimeTrunc),
    **_all(t.JSON, exp.ParseJSON, exp.JSONObject, exp.JSONArray, exp.JSONRemove, exp.JSONArrayAppend),
    **_all(t.array_of(t.DATE), exp.GenerateDateArray),
    **_all(t.array_of(t.TIMESTAMP), exp.GenerateTimestampArray),
    **_all(t.array_of(t.STRING), exp.JSONValueArray, exp.JSONKeysAtDepth),
    **_all(t.array_of(t.INT64), exp.ToCodePoints),
}

BITWISE = (exp.BitwiseAnd, exp.BitwiseOr, exp.BitwiseXor, exp.BitwiseNot, exp.BitwiseLeftShift, exp.BitwiseRightShift)
"""BYTES if the first operand is, else INT64."""

CHOOSING: set[Kind] = {
    *(exp.Paren, exp.Alias, exp.Window, exp.IgnoreNulls, exp.RespectNulls, exp.Order, exp.Limit, exp.HavingMax),
    *(exp.AnyValue, exp.ArgMax, exp.ArgMin, exp.FirstValue, exp.LastValue, exp.NthValue, exp.ArrayConcatAgg),
}
"""These give back values of their first argument. The other arguments only choose among them."""

LIKE_FIRST: set[Kind] = {
    *CHOOSING,
    *(exp.Neg, exp.SafeFunc, exp.NetFunc, exp.Filter, exp.Collate, exp.AtTimeZone),
    *(exp.Sum, exp.Min, exp.Max, exp.GroupConcat, exp.PercentileDisc, exp.Abs, exp.Sign, exp.SafeNegate),
    *(exp.Lower, exp.Upper, exp.Left, exp.Right, exp.Pad, exp.Repeat, exp.Replace, exp.Reverse, exp.Substring),
    *(exp.Translate, exp.Trim, exp.RegexpExtract, exp.RegexpReplace, exp.JSONExtract),
    *(exp.ArrayReverse, exp.ArraySlice),
}
LIKE_ARGUMENTS = {"IFERROR", "NULLIFERROR", "NULLIFZERO", "ZEROIFNULL"}
BUCKETS = {"DATE_BUCKET", "DATETIME_BUCKET", "TIMESTAMP_BUCKET"}

FRACTIONAL: set[Kind] = {exp.Avg, exp.Ceil, exp.Floor, exp.Round, exp.Trunc, exp.Sqrt, exp.Exp, exp.Ln}
"""Like the first argument, but FLOAT64 for INT64."""

COLLECTING: set[Kind] = {exp.ArrayAgg, exp.ApproxQuantiles, exp.Split, exp.RegexpExtractAll, exp.JSONExtractArray}
"""An array of the first argument's type."""

SCALAR: set[Kind] = {
    *(exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg, exp.Sum, exp.Min, exp.Max, exp.Lower, exp.Upper, exp.Trim),
    *(exp.Split, exp.RegexpExtractAll, exp.JSONExtractArray, exp.GenerateSeries),
}
"""Whatever their arguments, these give no struct, nor an array of structs."""

CHAINED = (exp.Add, exp.Sub, exp.Mul, exp.DPipe)
"""Generated SQL has thousands of these in a row."""

DIVIDING = (exp.Div, exp.SafeDivide, exp.Pow, exp.Log)
MEETING: dict[Kind, tuple[str, ...]] = {
    **dict.fromkeys((exp.Add, exp.Sub, exp.Mul, exp.Mod, exp.IntDiv, exp.Nullif, *DIVIDING), ("this", "expression")),
    **dict.fromkeys((exp.SafeAdd, exp.SafeSubtract, exp.SafeMultiply), ("this", "expression")),
    **dict.fromkeys((exp.Coalesce, exp.Greatest, exp.Least, exp.ArrayConcat), ("this", "expressions")),
    **dict.fromkeys((exp.Lag, exp.Lead), ("this", "default")),
    exp.If: ("true", "false"),
    exp.Case: ("ifs", "default"),
}
"""The supertype of these arguments."""

TEMPORAL = {
    **_all(t.DATE, exp.DateAdd, exp.DateSub, exp.DateTrunc),
    **_all(t.DATETIME, exp.DatetimeAdd, exp.DatetimeSub, exp.DatetimeTrunc),
    **_all(t.TIMESTAMP, exp.TimestampAdd, exp.TimestampSub, exp.TimestampTrunc),
}
"""Like the first argument, whatever the function is called. Text is read as the type given here.

Only the DATE_ functions give a DATE.
"""
