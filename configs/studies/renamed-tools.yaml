# Every tool's name becomes a hash after training: once with its statistics kept, and once as a new tool.
study: renamed-tools
sets:
  - {source: tau2, decision: tool-shortlisting-by-agent}
methods: [tabagent, tabagent-paper]
seeds: [20260720]  # The paper has three; one keeps all the studies within minutes.
# Model-written, once, with no tuning. They leave out the lists of parameters, and a tool without one keeps its own text.
reworded:
  book_reservation: Buy seats on one or more flights for a traveller, with class, luggage, cover and how to pay.
  calculate: Evaluate an arithmetic formula and give the number.
  cancel_pending_order: Call off a purchase that has not shipped yet and give the money back, once the shopper agrees.
  cancel_reservation: Void an entire booking.
  disable_roaming: Turn off service abroad for one phone line.
  enable_roaming: Turn on service abroad for one phone line.
  exchange_delivered_order_items: Swap goods that have arrived for other variants of the same product. Possible one time.
  find_user_id_by_email: Identify a shopper from an e-mail address.
  find_user_id_by_name_zip: Identify a shopper from their full name and postcode, when no e-mail address is at hand.
  get_bills_for_customer: Show a subscriber's invoices, the newest on top.
  get_customer_by_id: Load a subscriber's record from its identifier.
  get_customer_by_name: Look subscribers up with a full name and a date of birth. Several can come back.
  get_customer_by_phone: Look a subscriber up with a telephone number.
  get_data_usage: Show how much mobile data a line has spent this period, its allowance and its top-ups.
  get_details_by_id: Load any record, be it a subscriber, line, handset, invoice or tariff, from its identifier.
  get_flight_status: Tell whether a flight is on time, late or called off on some day.
  get_order_details: Show what a purchase contains and how far along it is.
  get_product_details: Show a product's variants and what is in stock.
  get_reservation_details: Show everything about one booking.
  get_user_details: Show a person's profile together with their bookings.
  list_all_airports: Name every airport that is served.
  list_all_product_types: Name every kind of product that the shop sells, with its identifier.
  modify_pending_order_address: Change where a purchase that has not shipped yet is sent.
  modify_pending_order_items: Replace goods in a purchase that has not shipped yet with other variants. Possible one time.
  modify_pending_order_payment: Change how a purchase that has not shipped yet is paid for.
  modify_user_address: Change the home address saved in a shopper's profile.
  refuel_data: Top up a working line with extra gigabytes, billed at its tariff's price.
  resume_line: Switch a blocked phone line back on.
  return_delivered_order_items: Send back goods that have arrived, for a refund. Instructions follow by mail.
  search_direct_flight: Find nonstop connections from one airport to another on some day.
  search_onestop_flight: Find connections with a single layover from one airport to another on some day.
  send_certificate: Issue a travel voucher of some value to a traveller.
  send_payment_request: Ask a subscriber to settle one invoice.
  suspend_line: Put a working phone line on hold for up to half a year.
  transfer_to_human_agents: Hand the conversation over to a member of staff, with a short account of the problem.
  update_reservation_baggages: Change how many checked bags a booking has.
  update_reservation_flights: Move a booking to other flights or another class.
  update_reservation_passengers: Change who travels on a booking.
