"""Implements the REST API that specs/demo.yaml describes."""

import math
import operator
import secrets
from collections.abc import Awaitable, Callable
from datetime import datetime
from itertools import count
from typing import Annotated, Any, Literal, get_args
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta, Struct
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

type Day = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
type Priority = Literal["high", "normal", "low"]
_DAYS = get_args(Day.__value__)
_PRIORITIES = get_args(Priority.__value__)
_OPERATIONS = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv}
_MAX_GOOD_AIR_INDEX = 50
_MAX_MODERATE_AIR_INDEX = 100
# City: (temperature in degrees Celsius, sky conditions, air quality index).
_WEATHER = {
    "Berlin": (4, "overcast", 28),
    "Lagos": (31, "hazy", 112),
    "New York": (1, "light snow", 35),
    "São Paulo": (27, "showers", 61),
    "Tokyo": (9, "clear", 42),
}


class Todo(Struct, kw_only=True):
    id: int
    title: Annotated[str, Meta(min_length=1)]
    priority: Priority = "normal"
    done: bool = False


class CalendarEvent(Struct):
    id: int
    title: Annotated[str, Meta(min_length=1)]
    day: Day
    time: Annotated[str, Meta(pattern=r"^([01]\d|2[0-3]):[0-5]\d$")]


class Calculation(Struct):
    operation: Literal["add", "subtract", "multiply", "divide"]
    a: int | float
    b: int | float


async def _read_body[Model](
    request: Request, model: type[Model], *, defaults: dict[str, Any] | None = None, **overrides: Any
) -> Model:
    """Decode the JSON body as `model`. Body fields take precedence over `defaults`, and `overrides` over both."""
    try:
        fields = msgspec.json.decode(await request.body(), type=dict)
        return msgspec.convert((defaults or {}) | fields | overrides, model)
    except msgspec.DecodeError as error:
        raise HTTPException(422, str(error)) from None


class DemoApi:
    """The demo's ASGI app and its in-memory data. `on_request` receives each request as "METHOD target body"."""

    def __init__(self, api_key: str, on_request: Callable[[str], None] = lambda _: None) -> None:
        self._api_key = api_key
        self._on_request = on_request
        self._todos = {
            1: Todo(id=1, title="Renew the passport", priority="high"),
            2: Todo(id=2, title="Water the plants"),
        }
        self._events = [CalendarEvent(id=3, title="Team meeting", day="monday", time="10:00")]
        self._ids = count(start=4)
        routes = {
            "GET /todos": self._list_todos,
            "POST /todos": self._add_todo,
            "PATCH /todos/{id:int}": self._update_todo,
            "DELETE /todos/{id:int}": self._delete_todo,
            "GET /week/events": self._list_events,
            "POST /week/events": self._add_event,
            "GET /week/focus": self._get_focus,
            "GET /time": _get_time,
            "POST /calculate": _calculate,
            "GET /weather/{city}": _get_weather,
        }
        self.app = Starlette(routes=[self._build_route(route, handler) for route, handler in routes.items()])

    def _build_route(self, route: str, handler: Callable[[Request], Awaitable[Any]]) -> Route:
        method, path = route.split()

        async def handle_request(request: Request) -> Response:
            self._on_request(await _describe_request(method, request))
            try:
                self._require_key(request)
                value = await handler(request)
            except HTTPException as error:
                return JSONResponse({"error": error.detail}, status_code=error.status_code)
            if value is None:
                return Response(status_code=204)
            created = method == "POST" and isinstance(value, (Todo, CalendarEvent))
            return JSONResponse(msgspec.to_builtins(value), status_code=201 if created else 200)

        return Route(path, handle_request, methods=[method])

    def _require_key(self, request: Request) -> None:
        key = request.headers.get("x-api-key", "")
        if not secrets.compare_digest(key.encode(), self._api_key.encode()):
            raise HTTPException(401, "Send the API key as X-Api-Key.")

    def _get_todo(self, request: Request) -> Todo:
        todo_id = request.path_params["id"]
        if todo_id not in self._todos:
            raise HTTPException(404, f"There is no to-do {todo_id}.")
        return self._todos[todo_id]

    async def _list_todos(self, request: Request) -> list[Todo]:
        done = request.query_params.get("done")
        return [todo for todo in self._todos.values() if done is None or done == str(todo.done).lower()]

    async def _add_todo(self, request: Request) -> Todo:
        todo = await _read_body(request, Todo, id=next(self._ids))
        self._todos[todo.id] = todo
        return todo

    async def _update_todo(self, request: Request) -> Todo:
        existing_todo = self._get_todo(request)
        todo = await _read_body(request, Todo, defaults=msgspec.structs.asdict(existing_todo), id=existing_todo.id)
        self._todos[todo.id] = todo
        return todo

    async def _delete_todo(self, request: Request) -> None:
        del self._todos[self._get_todo(request).id]

    async def _list_events(self, request: Request) -> list[CalendarEvent]:
        day = request.query_params.get("day")
        events = [event for event in self._events if day is None or day == event.day]
        return sorted(events, key=lambda event: (_DAYS.index(event.day), event.time))

    async def _add_event(self, request: Request) -> CalendarEvent:
        event = await _read_body(request, CalendarEvent, id=next(self._ids))
        for existing_event in self._events:
            if (existing_event.day, existing_event.time) == (event.day, event.time):
                raise HTTPException(409, f"{existing_event.title} is already at that time.")
        self._events.append(event)
        return event

    async def _get_focus(self, _: Request) -> dict[str, list[str]]:
        open_todos = [todo for todo in self._todos.values() if not todo.done]
        top_priority = min((todo.priority for todo in open_todos), key=_PRIORITIES.index, default=None)
        busy_days = {event.day for event in self._events}
        return {
            "focus": [todo.title for todo in open_todos if todo.priority == top_priority],
            "free_days": [day for day in _DAYS if day not in busy_days],
        }


async def _describe_request(method: str, request: Request) -> str:
    target = request.scope["raw_path"].decode()
    if query := request.scope["query_string"].decode():
        target += f"?{query}"
    body = await request.body()
    return f"{method} {target} {body.decode(errors='replace')}".strip()


async def _get_time(request: Request) -> dict[str, str]:
    zone = request.query_params.get("zone", "UTC")
    try:
        now = datetime.now(ZoneInfo(zone))
    except KeyError, ValueError, OSError:
        raise HTTPException(404, f"There is no time zone {zone!r}. Use an IANA name such as Europe/Berlin.") from None
    return {"zone": zone, "time": now.isoformat(timespec="seconds"), "day": _DAYS[now.weekday()]}


async def _calculate(request: Request) -> dict[str, float]:
    calculation = await _read_body(request, Calculation)
    try:
        result = _OPERATIONS[calculation.operation](calculation.a, calculation.b)
        too_large = not math.isfinite(result)
    except ZeroDivisionError:
        raise HTTPException(422, "Cannot divide by zero.") from None
    except OverflowError:
        too_large = True
    if too_large:
        raise HTTPException(422, "The result is too large.")
    return {"result": result}


async def _get_weather(request: Request) -> dict[str, Any]:
    requested_city = _normalize_city_name(request.path_params["city"])
    for city, (celsius, sky, air_index) in _WEATHER.items():
        if _normalize_city_name(city) == requested_city:
            air_quality = {"index": air_index, "level": _classify_air_quality(air_index)}
            return {"city": city, "celsius": celsius, "sky": sky, "air_quality": air_quality, "note": "sample data"}
    raise HTTPException(404, f"There is sample data only for {', '.join(_WEATHER)}.")


def _normalize_city_name(city: str) -> str:
    return city.casefold().replace("ã", "a")


def _classify_air_quality(index: int) -> str:
    if index <= _MAX_GOOD_AIR_INDEX:
        return "good"
    if index <= _MAX_MODERATE_AIR_INDEX:
        return "moderate"
    return "unhealthy"
