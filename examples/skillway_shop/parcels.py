"""The shop's parcel service: another team's REST API."""

from aiohttp import web

PARCELS = {
    "P-7001": {"status": "delivered", "last_seen": "Front door 家门口", "days_to_go": 0},
    "P-7002": {"status": "in transit", "last_seen": "Hangzhou hub 杭州转运中心", "days_to_go": 2},
}


def create_app() -> web.Application:
    async def get_parcel(request: web.Request) -> web.Response:
        parcel = PARCELS.get(request.match_info["parcel_id"])
        if parcel:
            return web.json_response(parcel)
        return web.json_response({"detail": "There is no such parcel."}, status=404)

    app = web.Application()
    app.router.add_get("/parcels/{parcel_id}", get_parcel)
    return app
