upstreams:
  orders: {baseUrl: "http://shop:8080", skills: [order.*, account.*, coupon.*]}
