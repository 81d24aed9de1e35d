// The pages load OpenSeadragon with a classic script tag, which defines the global `OpenSeadragon`.

/// <reference types="openseadragon" />
