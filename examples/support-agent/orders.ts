// Stands in for a shop's database. The two lists of orders share no name, order number or city.

export interface Order {
  customer: string;
  number: string;
  /** Where the parcel is now. */
  city: string;
}

function ordersOf(firstNames: string, lastNames: string, cities: string, start: number): Order[] {
  const customers = firstNames.split(" ").flatMap((first) => lastNames.split(" ").map((last) => `${first} ${last}`));
  const places = cities.split(" ");
  return customers.map((customer, index) => {
    // A different number of four digits for each order, in no pattern that a name gives away.
    const number = 1000 + (((start + index + 1) ** 3 * 7) % 8999);
    return { customer, number: String(number), city: places[number % places.length] as string };
  });
}

export const pastOrders = ordersOf(
  "Maria John Aisha Wei Elena Omar Grace Ivan Priya Lucas Nora Kenji Sofia Peter Amara Diego Hana Felix Leila Tom",
  "Smith Garcia Chen Patel Novak Okafor Rossi Kim Silva Brown Haddad Larsen Sato Meyer Walsh Costa Singh Dubois Park Evans",
  "Leeds Lyon Porto Denver Osaka Turin Ghent Austin Perth Bergen Dallas Zurich Seville Boston Krakow Ottawa Munich Cork",
  0,
);

export const newOrders = ordersOf(
  "Clara Yusuf Mei Daniel Zara Hugo Ingrid Ravi Alice Mateo",
  "Jones Nguyen Moreau Khan Berg Lopez Tanaka Adams Fischer Mensah",
  "Bristol Naples Toronto Hamburg Seattle Madrid Kyoto Dublin Vienna Phoenix Oslo Glasgow Lisbon",
  pastOrders.length,
);

export const orders = [...pastOrders, ...newOrders];
