export function go(address) {
  history.pushState(null, "", address);
  refresh();
}

/** Draws the present page again, from fresh data. */
export const refresh = () => dispatchEvent(new Event("navigated"));

/** Changes the address and leaves the page as it is. */
export const remember = (address) => history.replaceState(null, "", address);
