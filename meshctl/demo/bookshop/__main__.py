"""python -m meshctl.demo.bookshop SERVICE VERSION"""

import sys

from meshctl.demo.bookshop import services, web

SERVICES: dict[str, web.Service] = {
    "productpage": services.productpage,
    "details": services.details,
    "reviews": services.reviews,
    "ratings": services.ratings,
}

if __name__ == "__main__":
    web.serve(SERVICES[sys.argv[1]], version=sys.argv[2])
