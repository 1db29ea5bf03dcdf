# The shop's skills that are one REST call each, or steps, and so need no code.
- skillName: order.cancel
  version: 1.0.1
  owner: orders-team
  description: Cancel one of the customer's orders that has not shipped; returns the refund due. 取消未发货的订单。
  intent:
    keywords: [order, 订单]
    actions: [cancel, call off, stop, 取消, 撤销]
    counterExamples: [I want to send the shoes back, 我要退货]
    examples:
      - {text: please call off order 88120001, arguments: {order_id: "88120001"}}
      - cancel my order
      - I bought this by mistake, stop the order
      - I changed my mind, do not send it
      - 这单不要了帮我取消
      - {text: 取消我的订单88120001, arguments: {order_id: "88120001"}}
      - 买错了，撤销这一单
      - 别发货了，我不买了
  inputSchema:
    type: object
    required: [user_id, order_id]
    additionalProperties: false
    properties:
      user_id: {type: string}
      order_id: &order-id {type: string, pattern: "^[0-9]{8}$", description: The 8-digit order number}
  bindings: &own {user_id: caller.subject}
  endpoint: {upstream: orders, method: POST, url: "/customers/{user_id}/orders/{order_id}/cancel"}
  policy:
    effect: destructive
    authScope: shop.order.write
    precondition:
      skill: order.query
      arguments: {order_id: order_id}
      require: result.status == 'paid'
      hint: Only an order that has not shipped can be cancelled. If it has arrived, offer a return.

- skillName: order.return
  version: 1.1.0
  owner: orders-team
  description: Start the return of a delivered order, with an optional reason; returns the label to send it back with. 为已收货的订单办理退货。
  intent:
    keywords: [order, item, 订单, 商品]
    actions: [return, send back, take back, 退]
    examples:
      - I want to send the shoes back
      - {text: return order 88120001, arguments: {order_id: "88120001"}}
      - text: return order 88120002 because the lid is cracked
        arguments: {order_id: "88120002", reason: the lid is cracked}
      - it arrived broken and I would like to return it
      - this does not fit, take it back please
      - 我要办理退货
      - 东西收到了但是不合适，想退回去
      - text: 订单88120003申请退货，因为尺码不对
        arguments: {order_id: "88120003", reason: 尺码不对}
      - 收到的货是坏的，给我退了
  inputSchema:
    type: object
    required: [user_id, order_id]
    additionalProperties: false
    properties:
      user_id: {type: string}
      order_id: *order-id
      reason: {type: string, description: Why the customer returns it}
  bindings: *own
  endpoint: {upstream: orders, method: POST, url: "/customers/{user_id}/orders/{order_id}/return"}
  policy: {effect: write, authScope: shop.order.write}

- skillName: account.balance
  version: 1.0.0
  owner: accounts-team
  description: Look up the money in the customer's shop account; returns the balance in cents. 查询账户余额。
  intent:
    keywords: [balance, account, credit, 余额, 账户]
    examples:
      - what is my balance
      - how much credit do I have
      - check the money in my wallet
      - 查一下余额
      - 我账户里还有多少钱
      - 钱包还剩多少
  inputSchema: &the-customer
    type: object
    required: [user_id]
    additionalProperties: false
    properties:
      user_id: {type: string}
  bindings: *own
  endpoint: {upstream: orders, method: GET, url: "/customers/{user_id}/balance"}
  policy: {authScope: shop.account.read}

- skillName: coupon.list
  version: 1.0.0
  owner: marketing-team
  description: List the coupons that the customer can use; returns each code and its minimum spend. 查看可用的优惠券。
  intent:
    keywords: [coupon, voucher, discount, 优惠券, 折扣]
    examples:
      - which coupons can I use
      - do I have any vouchers
      - is there a discount code for me
      - 看看我的优惠券
      - 有没有能用的券
      - 现在有什么折扣
  inputSchema: *the-customer
  bindings: *own
  endpoint: {upstream: orders, method: GET, url: "/customers/{user_id}/coupons"}
  policy: {authScope: shop.account.read}

- skillName: account.overview
  version: 1.0.0
  owner: accounts-team
  description: Give an overview of the account; returns the balance together with the usable coupons. 账户总览。
  intent:
    keywords: [overview, summary, 总览, 概况]
    examples:
      - show my balance and my coupons together
      - what can I pay with, credit and vouchers
      - a summary of my account
      - 余额和优惠券一起看看
      - 我的账户概况
  inputSchema: {type: object, additionalProperties: false}
  steps:
    - {id: balance, skill: account.balance}
    - {id: coupons, skill: coupon.list, optional: true}
  result:
    balance_cents: steps.balance.balance_cents
    coupons: steps.coupons.coupons[*].code
  policy: {authScope: shop.account.read}
