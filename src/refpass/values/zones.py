"""Time zones as a name or an offset, whichever library implements them."""

import datetime as dt
from zoneinfo import ZoneInfo

from refpass.errors import LossyValue, brief

Zone = str | float | None
_DATEUTIL = "dateutil/"


def describe(tz: dt.tzinfo | None, at: dt.datetime | dt.time | None = None) -> Zone:
    """A zone's name, or else its fixed offset in seconds. The worker's own zone gives the offset `at` one time."""
    if tz is None:
        return None
    if name := getattr(tz, "key", None) or getattr(tz, "zone", None):
        return str(name)
    if (offset := tz.utcoffset(None)) is not None:
        return offset.total_seconds()
    if name := getattr(tz, "_filename", "").partition("zoneinfo/")[2]:
        return _DATEUTIL + str(name)
    if type(tz).__name__ == "tzlocal" and at is not None and (offset := at.utcoffset()) is not None:
        return offset.total_seconds()
    raise LossyValue(f"the time zone {brief(tz)} has no name. Convert to UTC or to a zoneinfo.ZoneInfo.")


def rebuild(zone: Zone) -> dt.tzinfo | None:
    if zone is None:
        return None
    if not isinstance(zone, str):
        return dt.timezone(dt.timedelta(seconds=zone)) if zone else dt.timezone.utc
    named = ZoneInfo(zone.removeprefix(_DATEUTIL))  # also refuses a name that is a path to some other file
    if zone.startswith(_DATEUTIL):
        from dateutil.tz import gettz

        found: dt.tzinfo | None = gettz(named.key)
        return found
    return named


def for_pandas(zone: Zone) -> str | dt.tzinfo | None:
    """Given a name, pandas picks the library that its own version uses."""
    tz = rebuild(zone)
    return tz.key if isinstance(tz, ZoneInfo) else tz


def for_arrow(zone: Zone) -> str:
    """Arrow stores instants in UTC, so an offset that it cannot spell is only a label lost to outside readers."""
    if isinstance(zone, str):
        return zone.removeprefix(_DATEUTIL)
    if not zone or zone % 60:
        return "UTC"
    return "{}{:02}:{:02}".format("-" if zone < 0 else "+", *divmod(int(abs(zone)) // 60, 60))
