"""python -m meshctl.demo.bookshop SERVICE VERSION"""

import sys

from meshctl.demo.bookshop import backends, productpage, web

SERVICES: dict[str, web.Service] = {
    "productpage": productpage.productpage,
    "details": backends.details,
    "reviews": backends.reviews,
    "ratings": backends.ratings,
}

if __name__ == "__main__":
    web.serve(SERVICES[sys.argv[1]], version=sys.argv[2])
